# Written by `UPDATE_CHART=1 cargo test -p sirdar --test lab chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: PodGroup
    plural: podgroups
    shortNames:
    - pg
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Status
      type: string
    - jsonPath: .spec.minMember
      name: MinMember
      type: integer
    - jsonPath: .status.running
      name: Runnings
      type: integer
    - jsonPath: .spec.queue
      name: Queue
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Pods that are scheduled together or not at all.
        properties:
          spec:
            properties:
              minMember:
                format: int32
                minimum: 0
                type: integer
              minResources:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                type: object
              minTaskMember:
                additionalProperties:
                  format: int32
                  minimum: 0
                  type: integer
                type: object
              networkTopology:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              priorityClassName:
                type: string
              queue:
                type: string
              subGroupPolicy:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    transitionID:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              failed:
                format: int32
                minimum: 0
                type: integer
              phase:
                type: string
              running:
                format: int32
                minimum: 0
                type: integer
              succeeded:
                format: int32
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: Queue
    plural: queues
    shortNames:
    - q
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A share of the cluster, for the PodGroups that name it.
        properties:
          spec:
            properties:
              affinity:
                properties:
                  nodeGroupAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          type: string
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          type: string
                        type: array
                    type: object
                  nodeGroupAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          type: string
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          type: string
                        type: array
                    type: object
                type: object
              capability:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                type: object
              dequeueStrategy:
                enum:
                - traverse
                - fifo
                type: string
              deserved:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                type: object
              guarantee:
                properties:
                  resource:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              parent:
                type: string
              priority:
                format: int32
                type: integer
              reclaimable:
                type: boolean
              type:
                type: string
              weight:
                default: 1
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
            type: object
          status:
            properties:
              allocated:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                type: object
              completed:
                type: integer
              inqueue:
                type: integer
              pending:
                type: integer
              running:
                type: integer
              state:
                type: string
              unknown:
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ascendjobs.mindxdl.gitee.com
spec:
  group: mindxdl.gitee.com
  names:
    kind: AscendJob
    plural: ascendjobs
    shortNames:
    - acjob
    singular: ascendjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[-1:].type
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A PyTorch, MindSpore or TensorFlow job on Ascend chips.
        properties:
          spec:
            properties:
              replicaSpecs:
                additionalProperties:
                  properties:
                    replicas:
                      type: integer
                    restartPolicy:
                      type: string
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                type: object
              runPolicy:
                properties:
                  activeDeadlineSeconds:
                    type: integer
                  backoffLimit:
                    type: integer
                  cleanPodPolicy:
                    type: string
                  schedulingPolicy:
                    properties:
                      minAvailable:
                        type: integer
                      minResources:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      priorityClass:
                        type: string
                      queue:
                        type: string
                    type: object
                  ttlSecondsAfterFinished:
                    type: integer
                type: object
              schedulerName:
                type: string
              successPolicy:
                type: string
            type: object
          status:
            properties:
              completionTime:
                format: date-time
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    lastUpdateTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              lastReconcileTime:
                format: date-time
                type: string
              replicaStatuses:
                additionalProperties:
                  properties:
                    active:
                      type: integer
                    failed:
                      type: integer
                    labelSelector:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    selector:
                      type: string
                    succeeded:
                      type: integer
                  type: object
                type: object
              startTime:
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  names:
    kind: Job
    plural: jobs
    shortNames:
    - vcjob
    - vj
    singular: job
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state.phase
      name: Status
      type: string
    - jsonPath: .status.minAvailable
      name: minAvailable
      type: integer
    - jsonPath: .status.running
      name: Runnings
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A batch job of several tasks, scheduled as a gang.
        properties:
          spec:
            properties:
              maxRetry:
                type: integer
              minAvailable:
                type: integer
              minSuccess:
                type: integer
              networkTopology:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              plugins:
                additionalProperties:
                  items:
                    type: string
                  type: array
                type: object
              policies:
                items:
                  properties:
                    action:
                      type: string
                    event:
                      type: string
                    events:
                      items:
                        type: string
                      type: array
                    exitCode:
                      type: integer
                    timeout:
                      type: string
                  type: object
                type: array
              priorityClassName:
                type: string
              queue:
                type: string
              runningEstimate:
                type: string
              schedulerName:
                type: string
              tasks:
                items:
                  properties:
                    dependsOn:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxRetry:
                      type: integer
                    minAvailable:
                      type: integer
                    name:
                      type: string
                    partitionPolicy:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    policies:
                      items:
                        properties:
                          action:
                            type: string
                          event:
                            type: string
                          events:
                            items:
                              type: string
                            type: array
                          exitCode:
                            type: integer
                          timeout:
                            type: string
                        type: object
                      type: array
                    replicas:
                      type: integer
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topologyPolicy:
                      type: string
                  type: object
                type: array
              ttlSecondsAfterFinished:
                type: integer
              volumes:
                items:
                  properties:
                    mountPath:
                      type: string
                    volumeClaim:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    volumeClaimName:
                      type: string
                  type: object
                type: array
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    status:
                      type: string
                  type: object
                type: array
              controlledResources:
                additionalProperties:
                  type: string
                type: object
              failed:
                type: integer
              minAvailable:
                type: integer
              pending:
                type: integer
              retryCount:
                type: integer
              running:
                type: integer
              runningDuration:
                type: string
              state:
                properties:
                  lastTransitionTime:
                    format: date-time
                    type: string
                  message:
                    type: string
                  phase:
                    type: string
                  reason:
                    type: string
                type: object
              succeeded:
                type: integer
              taskStatusCount:
                additionalProperties:
                  properties:
                    phase:
                      additionalProperties:
                        type: integer
                      type: object
                  type: object
                type: object
              terminating:
                type: integer
              unknown:
                type: integer
              version:
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferservicesets.mindcluster.huawei.com
spec:
  group: mindcluster.huawei.com
  names:
    kind: InferServiceSet
    plural: inferservicesets
    shortNames:
    - iss
    singular: inferserviceset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.replicas
      name: Services
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Copies of an inference service.
        properties:
          spec:
            properties:
              replicas:
                description: Copies of the service. Absent means 1.
                format: int32
                maximum: 64
                minimum: 0
                type: integer
              template:
                properties:
                  roles:
                    items:
                      properties:
                        gangInstances:
                          description: Instances that are placed together with those of other roles, or not at all.
                          format: int32
                          maximum: 512
                          minimum: 0
                          type: integer
                        metadata:
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              type: object
                            labels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        name:
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        priority:
                          description: Smaller starts first. Absent means 32.
                          format: int32
                          type: integer
                        replicas:
                          description: Instances. Absent means the autoscaler's minimum, or else 1.
                          format: int32
                          maximum: 512
                          minimum: 0
                          type: integer
                        rollout:
                          description: Takes the place of the service's budget.
                          properties:
                            maxSurge:
                              description: Instances that a rollout may add to a role. A percentage rounds up.
                              maximum: 512
                              minimum: 0
                              pattern: ^(100|[0-9]{1,2})%$
                              x-kubernetes-int-or-string: true
                            maxUnavailable:
                              description: Instances of a role that a rollout may take away. A percentage rounds down.
                              maximum: 512
                              minimum: 0
                              pattern: ^(100|[0-9]{1,2})%$
                              x-kubernetes-int-or-string: true
                          type: object
                        scalingPolicy:
                          description: A HorizontalPodAutoscaler of the role's instances.
                          properties:
                            spec:
                              type: object
                              x-kubernetes-map-type: atomic
                              x-kubernetes-preserve-unknown-fields: true
                            type:
                              enum:
                              - HPA
                              type: string
                          required:
                          - type
                          type: object
                        services:
                          description: Services for the role as a whole.
                          items:
                            properties:
                              metadata:
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  labels:
                                    additionalProperties:
                                      type: string
                                    type: object
                                type: object
                              name:
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                              spec:
                                type: object
                                x-kubernetes-map-type: atomic
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            - spec
                            type: object
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        spec:
                          description: The spec of each instance's StatefulSet or Deployment.
                          properties:
                            replicas:
                              description: Pods in each instance.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            selector:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            template:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - replicas
                          - selector
                          - template
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-preserve-unknown-fields: true
                        workload:
                          properties:
                            apiVersion:
                              enum:
                              - apps/v1
                              type: string
                            kind:
                              enum:
                              - StatefulSet
                              - Deployment
                              type: string
                          required:
                          - apiVersion
                          - kind
                          type: object
                      required:
                      - name
                      - workload
                      - spec
                      type: object
                    maxItems: 32
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  rollout:
                    properties:
                      maxSurge:
                        description: Instances that a rollout may add to a role. A percentage rounds up.
                        maximum: 512
                        minimum: 0
                        pattern: ^(100|[0-9]{1,2})%$
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        description: Instances of a role that a rollout may take away. A percentage rounds down.
                        maximum: 512
                        minimum: 0
                        pattern: ^(100|[0-9]{1,2})%$
                        x-kubernetes-int-or-string: true
                      paused:
                        description: Replaces no more instances.
                        type: boolean
                      progressDeadlineSeconds:
                        description: >-
                          How long the first instance of a new version may take to become ready. Absent
                          means 1800.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      rollback:
                        description: Returns to the version that served when the unfinished rollout began.
                        type: boolean
                    type: object
                  schedulingStrategy:
                    properties:
                      gangTimeoutSeconds:
                        description: >-
                          How long roles with gangInstances may hold chips while one of them cannot be
                          placed. Absent means 300.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      type:
                        description: Priority starts roles in the order of their priorities.
                        enum:
                        - Parallel
                        - Priority
                        - ""
                        type: string
                    type: object
                required:
                - roles
                type: object
                x-kubernetes-validations:
                - message: roles[].priority must be from 1 to 256
                  rule: "!has(self.schedulingStrategy) || !has(self.schedulingStrategy.type) || self.schedulingStrategy.type != 'Priority' || self.roles.all(r, !has(r.priority) || (r.priority >= 1 && r.priority <= 256))"
            required:
            - template
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              instances:
                items:
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    state:
                      type: string
                  type: object
                type: array
              labelSelector:
                type: string
              lastFailure:
                properties:
                  at:
                    type: string
                  cause:
                    type: string
                  instance:
                    type: string
                  node:
                    type: string
                  pod:
                    type: string
                type: object
              message:
                type: string
              observedGeneration:
                type: integer
              phase:
                type: string
              readyReplicas:
                type: integer
              replicas:
                type: integer
              restarts:
                type: integer
              roles:
                items:
                  properties:
                    instances:
                      items:
                        properties:
                          message:
                            type: string
                          name:
                            type: string
                          state:
                            type: string
                        type: object
                      type: array
                    lastFailure:
                      properties:
                        at:
                          type: string
                        cause:
                          type: string
                        instance:
                          type: string
                        node:
                          type: string
                        pod:
                          type: string
                      type: object
                    message:
                      type: string
                    name:
                      type: string
                    phase:
                      type: string
                    priority:
                      type: integer
                    readyReplicas:
                      type: integer
                    replicas:
                      type: integer
                    restarts:
                      type: integer
                    rollout:
                      type: string
                    updatedReplicas:
                      type: integer
                    waitingFor:
                      type: string
                  type: object
                type: array
              rollout:
                type: string
              scalingResourceStatus:
                properties:
                  message:
                    type: string
                  name:
                    type: string
                  ready:
                    type: boolean
                  type:
                    type: string
                type: object
              updatedReplicas:
                type: integer
              waitingFor:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferservices.mindcluster.huawei.com
spec:
  group: mindcluster.huawei.com
  names:
    kind: InferService
    plural: inferservices
    shortNames:
    - is
    singular: inferservice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.replicas
      name: Roles
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: An inference service made of roles, such as prefill, decode and router.
        properties:
          spec:
            properties:
              roles:
                items:
                  properties:
                    gangInstances:
                      description: Instances that are placed together with those of other roles, or not at all.
                      format: int32
                      maximum: 512
                      minimum: 0
                      type: integer
                    metadata:
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    priority:
                      description: Smaller starts first. Absent means 32.
                      format: int32
                      type: integer
                    replicas:
                      description: Instances. Absent means the autoscaler's minimum, or else 1.
                      format: int32
                      maximum: 512
                      minimum: 0
                      type: integer
                    rollout:
                      description: Takes the place of the service's budget.
                      properties:
                        maxSurge:
                          description: Instances that a rollout may add to a role. A percentage rounds up.
                          maximum: 512
                          minimum: 0
                          pattern: ^(100|[0-9]{1,2})%$
                          x-kubernetes-int-or-string: true
                        maxUnavailable:
                          description: Instances of a role that a rollout may take away. A percentage rounds down.
                          maximum: 512
                          minimum: 0
                          pattern: ^(100|[0-9]{1,2})%$
                          x-kubernetes-int-or-string: true
                      type: object
                    scalingPolicy:
                      description: A HorizontalPodAutoscaler of the role's instances.
                      properties:
                        spec:
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          enum:
                          - HPA
                          type: string
                      required:
                      - type
                      type: object
                    services:
                      description: Services for the role as a whole.
                      items:
                        properties:
                          metadata:
                            properties:
                              annotations:
                                additionalProperties:
                                  type: string
                                type: object
                              labels:
                                additionalProperties:
                                  type: string
                                type: object
                            type: object
                          name:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          spec:
                            type: object
                            x-kubernetes-map-type: atomic
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        - spec
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    spec:
                      description: The spec of each instance's StatefulSet or Deployment.
                      properties:
                        replicas:
                          description: Pods in each instance.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        selector:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        template:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - replicas
                      - selector
                      - template
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    workload:
                      properties:
                        apiVersion:
                          enum:
                          - apps/v1
                          type: string
                        kind:
                          enum:
                          - StatefulSet
                          - Deployment
                          type: string
                      required:
                      - apiVersion
                      - kind
                      type: object
                  required:
                  - name
                  - workload
                  - spec
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              rollout:
                properties:
                  maxSurge:
                    description: Instances that a rollout may add to a role. A percentage rounds up.
                    maximum: 512
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: Instances of a role that a rollout may take away. A percentage rounds down.
                    maximum: 512
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  paused:
                    description: Replaces no more instances.
                    type: boolean
                  progressDeadlineSeconds:
                    description: >-
                      How long the first instance of a new version may take to become ready. Absent
                      means 1800.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  rollback:
                    description: Returns to the version that served when the unfinished rollout began.
                    type: boolean
                type: object
              schedulingStrategy:
                properties:
                  gangTimeoutSeconds:
                    description: >-
                      How long roles with gangInstances may hold chips while one of them cannot be
                      placed. Absent means 300.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  type:
                    description: Priority starts roles in the order of their priorities.
                    enum:
                    - Parallel
                    - Priority
                    - ""
                    type: string
                type: object
            required:
            - roles
            type: object
            x-kubernetes-validations:
            - message: roles[].priority must be from 1 to 256
              rule: "!has(self.schedulingStrategy) || !has(self.schedulingStrategy.type) || self.schedulingStrategy.type != 'Priority' || self.roles.all(r, !has(r.priority) || (r.priority >= 1 && r.priority <= 256))"
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              instances:
                items:
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    state:
                      type: string
                  type: object
                type: array
              labelSelector:
                type: string
              lastFailure:
                properties:
                  at:
                    type: string
                  cause:
                    type: string
                  instance:
                    type: string
                  node:
                    type: string
                  pod:
                    type: string
                type: object
              message:
                type: string
              observedGeneration:
                type: integer
              phase:
                type: string
              readyReplicas:
                type: integer
              replicas:
                type: integer
              restarts:
                type: integer
              roles:
                items:
                  properties:
                    instances:
                      items:
                        properties:
                          message:
                            type: string
                          name:
                            type: string
                          state:
                            type: string
                        type: object
                      type: array
                    lastFailure:
                      properties:
                        at:
                          type: string
                        cause:
                          type: string
                        instance:
                          type: string
                        node:
                          type: string
                        pod:
                          type: string
                      type: object
                    message:
                      type: string
                    name:
                      type: string
                    phase:
                      type: string
                    priority:
                      type: integer
                    readyReplicas:
                      type: integer
                    replicas:
                      type: integer
                    restarts:
                      type: integer
                    rollout:
                      type: string
                    updatedReplicas:
                      type: integer
                    waitingFor:
                      type: string
                  type: object
                type: array
              rollout:
                type: string
              scalingResourceStatus:
                properties:
                  message:
                    type: string
                  name:
                    type: string
                  ready:
                    type: boolean
                  type:
                    type: string
                type: object
              updatedReplicas:
                type: integer
              waitingFor:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instancesets.mindcluster.huawei.com
spec:
  group: mindcluster.huawei.com
  names:
    kind: InstanceSet
    plural: instancesets
    shortNames:
    - ist
    singular: instanceset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.replicas
      name: Instances
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The instances of one role of an inference service.
        properties:
          spec:
            properties:
              gangInstances:
                description: Instances that are placed together with those of other roles, or not at all.
                format: int32
                maximum: 512
                minimum: 0
                type: integer
              metadata:
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              name:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              priority:
                description: Smaller starts first. Absent means 32.
                format: int32
                type: integer
              replicas:
                description: Instances. Absent means the autoscaler's minimum, or else 1.
                format: int32
                maximum: 512
                minimum: 0
                type: integer
              rollout:
                description: Takes the place of the service's budget.
                properties:
                  maxSurge:
                    description: Instances that a rollout may add to a role. A percentage rounds up.
                    maximum: 512
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: Instances of a role that a rollout may take away. A percentage rounds down.
                    maximum: 512
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                type: object
              scalingPolicy:
                description: A HorizontalPodAutoscaler of the role's instances.
                properties:
                  spec:
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    enum:
                    - HPA
                    type: string
                required:
                - type
                type: object
              services:
                description: Services for the role as a whole.
                items:
                  properties:
                    metadata:
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    spec:
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - spec
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              spec:
                description: The spec of each instance's StatefulSet or Deployment.
                properties:
                  replicas:
                    description: Pods in each instance.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  selector:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  template:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - replicas
                - selector
                - template
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              workload:
                properties:
                  apiVersion:
                    enum:
                    - apps/v1
                    type: string
                  kind:
                    enum:
                    - StatefulSet
                    - Deployment
                    type: string
                required:
                - apiVersion
                - kind
                type: object
            required:
            - name
            - workload
            - spec
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              instances:
                items:
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    state:
                      type: string
                  type: object
                type: array
              labelSelector:
                type: string
              lastFailure:
                properties:
                  at:
                    type: string
                  cause:
                    type: string
                  instance:
                    type: string
                  node:
                    type: string
                  pod:
                    type: string
                type: object
              message:
                type: string
              observedGeneration:
                type: integer
              phase:
                type: string
              readyReplicas:
                type: integer
              replicas:
                type: integer
              restarts:
                type: integer
              roles:
                items:
                  properties:
                    instances:
                      items:
                        properties:
                          message:
                            type: string
                          name:
                            type: string
                          state:
                            type: string
                        type: object
                      type: array
                    lastFailure:
                      properties:
                        at:
                          type: string
                        cause:
                          type: string
                        instance:
                          type: string
                        node:
                          type: string
                        pod:
                          type: string
                      type: object
                    message:
                      type: string
                    name:
                      type: string
                    phase:
                      type: string
                    priority:
                      type: integer
                    readyReplicas:
                      type: integer
                    replicas:
                      type: integer
                    restarts:
                      type: integer
                    rollout:
                      type: string
                    updatedReplicas:
                      type: integer
                    waitingFor:
                      type: string
                  type: object
                type: array
              rollout:
                type: string
              scalingResourceStatus:
                properties:
                  message:
                    type: string
                  name:
                    type: string
                  ready:
                    type: boolean
                  type:
                    type: string
                type: object
              updatedReplicas:
                type: integer
              waitingFor:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
