"""``recem.Study``. It loads nothing heavy until it is run."""

from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from recem.config.options import RunKeywords
from recem.config.study import StudySpec
from recem.runtime.isolation import process_preserved

if TYPE_CHECKING:
    from recem.api.results import Results


class Study(StudySpec):
    """A question about settings: those of a concept model, or with ``train``, those of your own code.

    Args:
        name: For the folder and the report's title.
        question: For the report's subtitle.
        train: A function ``train(config, trial)`` that returns a dict of metrics; see ``recem.Trial``. Or a
            ``recem.Command``.
        space: A ``Log``, ``Uniform`` or ``Choice`` for each searched setting.
        defaults: With ``train``, the configuration to beat: a value for each searched setting.
        fixed: Settings for every trial.
        when: With ``train``, the values of others under which a setting counts, as in
            ``{"momentum": {"optimizer": ["sgd"]}}``. Elsewhere it keeps its default.
        objective: The validation metric to optimize, or several.
        metrics: With ``train``, declarations of other metrics that it returns.
        require: What a recommended configuration must keep, such as ``"val.recall >= defaults - 0.01"``.
        explore: Configurations in the Sobol design. By default 48.
        optimize: Configurations that Optuna suggests. By default 16.
        confirm: Finalists to test against the defaults.
        seeds: Seeds for each explored configuration, by default 2; or for each compared one, by default 5.
        compare: Named configurations. Without ``explore`` or ``optimize``, the first is the reference. A range in
            place of a value is searched for that configuration alone.
        claims: Statements about the compared configurations.
        show: More metrics for the confirmation's table.
        published: A CSV file of published figures.
        margin: The smallest difference that matters.
        prune: Whether poor optimize trials are stopped early. By default they are under ``goal="tune"``.
        steps: With ``train``, how often a full training reports, at most. A budget of steps needs it.
        dataset: The data set of a concept model.
        data: That data set's folder or file.

    Example:
        >>> def train(config, trial):
        ...     return {"val.loss": (config["x"] - 1) ** 2}
        >>> study = Study("mine", train=train, space={"x": Uniform(-2.0, 2.0)}, defaults={"x": 0}, objective="val.loss")
    """

    @overload
    def run(self, *, dry_run: Literal[False] = False, **keywords: Unpack[RunKeywords]) -> "Results": ...

    @overload
    def run(self, *, dry_run: Literal[True], **keywords: Unpack[RunKeywords]) -> dict[str, Any]: ...

    def run(self, *, dry_run: bool = False, **keywords: Unpack[RunKeywords]) -> "Results | dict[str, Any]":
        """Run the study, write its report, and return its results. The same ``out`` resumes or extends it.

        Args:
            dry_run: Run nothing, and return the plan as a dict.
            **keywords: The flags of ``recem run``, with underscores for hyphens. ``set``, ``vary`` and ``when`` take
                dicts, and ``--from`` is ``from_``. ``callbacks`` takes a list of Tune's logger callbacks.
                ``address="none"`` runs the trials in this process. By default they run on Ray: on your own session
                if one is open, which stays open.

        Raises:
            InputError: For a mistake in the input.
            StudyFailed: If the first trials all fail. What is stored stays readable.

        Example:
            >>> results = study.run(out="runs/mine", explore=32, address="none")  # doctest: +SKIP
            >>> results.recommendation  # doctest: +SKIP
            {'x': 0.9981}
        """
        with process_preserved():  # around the import too, since some libraries set variables as they load
            from recem.api.studies import run_with_keywords

            return run_with_keywords(self, dry_run, keywords)
