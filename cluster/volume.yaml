# The volume that raycluster.yaml mounts at /data. It has a file of its own, so that deleting the cluster keeps it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: recem-data
spec:
  accessModes: [ReadWriteMany] # the head and the workers are on different machines
  # storageClassName: NAME     # one that can be shared, such as NFS, Filestore or EFS, unless the default can
  resources:
    requests: {storage: 200Gi}
