# Keeps the folder `deploy` of a repository applied to this namespace. Put your own URL in, and apply it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deployer
---
# The repository can do what this allows, and no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {kind: ServiceAccount, name: deployer}
---
apiVersion: hearth.dev/v1
kind: GitSync
metadata:
  name: shop
spec:
  url: https://git.example/shop.git
  path: deploy
  prune: true                  # delete what is removed from the folder
  serviceAccountName: deployer
