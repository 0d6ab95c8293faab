# The kind that the tests of CustomResourceDefinitions use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.test
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets, shortNames: [wd], categories: [toys]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: &subresources
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      selectableFields: &selectable
        - jsonPath: .spec.color
      additionalPrinterColumns:
        - {name: Color, type: string, jsonPath: .spec.color}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema: &schema
        openAPIV3Schema:
          type: object
          description: A toy.
          properties:
            spec:
              type: object
              required: [color]
              x-kubernetes-validations:
                - rule: "!has(self.size) || self.size <= self.replicas * 10"
                  message: it is too large for its replicas
              properties:
                color: {type: string, enum: [red, blue], description: What it is painted.}
                replicas: {type: integer, minimum: 0, default: 1}
                size: {type: integer, maximum: 100}
                serial:
                  type: string
                  pattern: '^\d+$'
                  x-kubernetes-validations: [{rule: self == oldSelf, message: it cannot change}]
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                limits: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                selector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name, protocol]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      protocol: {type: string, default: TCP}
                      port: {type: integer}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                replicas: {type: integer}
    - name: v2beta1
      served: true
      storage: false
      deprecated: true
      subresources: *subresources
      selectableFields: *selectable
      schema: *schema
