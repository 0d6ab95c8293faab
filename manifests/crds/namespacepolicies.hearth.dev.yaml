# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: namespacepolicies.hearth.dev
spec:
  group: hearth.dev
  names:
    kind: NamespacePolicy
    plural: namespacepolicies
    singular: namespacepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.isolations
      name: Isolations
      type: string
    - jsonPath: .spec.hostImage
      name: Host-Image
      type: boolean
    - jsonPath: .spec.maxLifetime
      name: Max-Lifetime
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Limits on the namespace of the same name. It is outside that namespace, so that its users cannot change it.
        properties:
          spec:
            description: What the namespace may do.
            properties:
              closed:
                description: Its Pods neither reach those of other namespaces nor are reached by them, as with Machines.
                type: boolean
              egress:
                description: |-
                  The most that its Machines may reach outside the namespace, whatever their own rules say. It is read as a sandbox's
                  rules are, so `{}` is the internet and no more.
                nullable: true
                properties:
                  allow:
                    description: |-
                      What it may reach. A private range opens to a sandbox only by a rule within that range, and a server, etcd, bucket or
                      metadata service only by its own address.
                    items:
                      description: A range of addresses, or some of their ports.
                      properties:
                        cidr:
                          description: Such as `192.0.2.0/24`, or `192.0.2.7/32` for one address.
                          type: string
                        ports:
                          description: TCP and UDP ports, such as `443` or `"8000-8099"`. With none, the rule is for all traffic.
                          items:
                            description: IntOrString is a type that can hold an int32 or a string.  When used in JSON or YAML marshalling and unmarshalling, it produces or consumes the inner type.  This allows you to have, for example, a JSON field that can accept a name or number.
                            x-kubernetes-int-or-string: true
                          type: array
                      required:
                      - cidr
                      type: object
                    type: array
                  default:
                    description: "`Allow`, or `Deny` to refuse all but `allow`, name servers and its own namespace included."
                    enum:
                    - Allow
                    - Deny
                    - null
                    nullable: true
                    type: string
                  deny:
                    description: What it may not reach.
                    items:
                      description: A range of addresses, or some of their ports.
                      properties:
                        cidr:
                          description: Such as `192.0.2.0/24`, or `192.0.2.7/32` for one address.
                          type: string
                        ports:
                          description: TCP and UDP ports, such as `443` or `"8000-8099"`. With none, the rule is for all traffic.
                          items:
                            description: IntOrString is a type that can hold an int32 or a string.  When used in JSON or YAML marshalling and unmarshalling, it produces or consumes the inner type.  This allows you to have, for example, a JSON field that can accept a name or number.
                            x-kubernetes-int-or-string: true
                          type: array
                      required:
                      - cidr
                      type: object
                    type: array
                  hosts:
                    description: Host names that it may call by HTTP and TLS, such as `pypi.org` or `*.github.com`, with a port if that is not 80 or 443.
                    items:
                      type: string
                    type: array
                type: object
              hostImage:
                description: Whether it may use the image `host`, which shows the host's `/usr`. Only the namespace `default` may by default.
                nullable: true
                type: boolean
              images:
                description: Images of other namespaces, as `NAMESPACE/NAME`. It gets a copy of each under that name, which follows the original.
                items:
                  type: string
                type: array
              isolations:
                description: The isolations that its Machines may have. The default is all.
                items:
                  enum:
                  - Container
                  - MicroVM
                  type: string
                nullable: true
                type: array
              maxLifetime:
                description: The longest `lifetime.max` of a new Machine, and that of one which sets none. It is not for the replicas of Apps.
                nullable: true
                x-kubernetes-int-or-string: true
            type: object
        required:
        - spec
        title: NamespacePolicy
        type: object
    served: true
    storage: true
