# A Ray cluster for KubeRay 1.6 or later, which grows to 8 GPU workers on demand. docs/launchers.md has the steps.
# It needs the image of cluster/Dockerfile, and the volume claim of cluster/volume.yaml.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: recem
spec:
  rayVersion: "2.61.0" # the image's; KubeRay refuses authOptions without it
  # KubeRay keeps a token in the secret `recem`, and gives it to every container. Only this reaches the autoscaler's.
  authOptions:
    mode: token
  enableInTreeAutoscaling: true # without it, minReplicas and maxReplicas do nothing
  autoscalerOptions:
    version: v2 # it replaces a drained node, and one that a study avoids
    idleTimeoutSeconds: 300 # so that a worker outlasts the pause between two phases
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the head runs the driver, and no trials
    template:
      spec:
        securityContext: &as-recem
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000 # a new volume belongs to root, and this lets the image's user write to it
          fsGroupChangePolicy: OnRootMismatch # or every pod's start would go through all the images
        containers:
          - name: ray-head
            image: recem:0.1.0
            env: &environment
              - name: RECEM_CACHE
                value: /data/cache
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: data, mountPath: /data}
        volumes: &volumes # the data sets, the cache and the studies, which outlive the pods
          - name: data
            persistentVolumeClaim: {claimName: recem-data}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *as-recem
          containers:
            - name: ray-worker
              image: recem:0.1.0
              env: *environment
              resources:
                requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts: *mounts
          volumes: *volumes
