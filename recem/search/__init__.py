"""Planning a study's trials and recording their results. It knows neither what they train nor where."""
