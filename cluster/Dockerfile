# From the repository's root: docker build -f cluster/Dockerfile -t recem:0.1.0 .
FROM python:3.11-slim

# KubeRay's health probes call wget. torch's wheels bring their own CUDA libraries.
RUN apt-get update && apt-get install -y --no-install-recommends build-essential wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY recem /src/recem
COPY studies /src/studies
RUN pip install --no-cache-dir /src

# GKE mounts the NVIDIA driver here, and leaves it to the image to look. NVIDIA's container runtime reads the last
# variable, and then mounts CUDA's driver library and nvidia-smi.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
ENV PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 --user-group recem
USER recem
WORKDIR /home/recem
ENV RAY_USAGE_STATS_ENABLED=0
