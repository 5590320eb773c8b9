apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: defib-agent-own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [defib.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [noderecoveries, noderecoveries/status]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:defib-agent"
  validations:
    - expression: request.userInfo.extra[?"authentication.kubernetes.io/node-name"][0].orValue("") == object.metadata.name
      message: an agent may write only its own node's NodeRecovery, with a token that is bound to that Node or to a pod on it
      reason: Forbidden
    - expression: >-
        request.operation != "CREATE" || (object.spec.uid == "" && size(object.spec.decisions) == 0 &&
        size(object.spec.policies) == 0 && size(object.spec.orders) == 0 && !has(object.spec.updates) &&
        !has(object.spec.assignments) && !has(object.spec.allowedAttempts))
      message: an agent may create its NodeRecovery only with an empty spec
      reason: Forbidden
---
# A card's history is shared by the nodes that have had the card.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: defib-agent-own-records
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [defib.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [devicehistories]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:defib-agent"
  variables:
    - {name: node, expression: 'request.userInfo.extra[?"authentication.kubernetes.io/node-name"][0].orValue("")'}
    - {name: now, expression: dyn(object)}
    - {name: before, expression: 'oldObject == null ? dyn({"metadata": dyn({}), "spec": dyn({"nodes": {}})}) : dyn(oldObject)'}
  validations:
    - expression: >-
        variables.node != "" && [variables.now, variables.before].all(side, side.spec.nodes.all(node,
          node == variables.node || variables.now.spec.nodes[?node] == variables.before.spec.nodes[?node]))
      message: an agent may write only its own node's records, with a token that is bound to that Node or to a pod on it
      reason: Forbidden
    # With an owner that does not exist, the garbage collector would delete the other nodes' records.
    - expression: '["ownerReferences", "finalizers"].all(field, variables.now.metadata[?field] == variables.before.metadata[?field])'
      message: an agent may set neither ownerReferences nor finalizers
      reason: Forbidden
---
# The CRDs keep these fields from changing once they are set. A GitOps tool leaves them out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: defib-own-name
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [defib.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [recoveryapprovals, recoveryrequests]}
  validations:
    {{- range list "approvedBy" "requestedBy" "revokedBy" "releasedBy" }}
    - expression: >-
        (oldObject != null && has(dyn(oldObject).spec.{{ . }})) ||
        dyn(object).spec.?{{ . }}.orValue(request.userInfo.username) == request.userInfo.username
      messageExpression: '"spec.{{ . }} must be left out, or be the caller: " + request.userInfo.username'
      reason: Forbidden
    {{- end }}
---
# RBAC cannot limit a patch to one field. Without this, an approver could edit a rollout, or give an approval an owner
# that does not exist, for the garbage collector to delete it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: defib-approver
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [defib.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [recoveryapprovals, recoveryrequests, gpufirmwareupdates, driverupgrades, dpusets]
  matchConditions:
    - name: is-an-approver
      expression: authorizer.group("defib.dev").resource(request.resource.resource).check("approve").allowed()
    - name: is-no-admin
      expression: '!authorizer.group("defib.dev").resource(request.resource.resource).check("update").allowed()'
  variables:
    - {name: isNew, expression: request.operation == "CREATE"}
    - {name: isRollout, expression: '!request.resource.resource.startsWith("recovery")'}
    - {name: now, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
    - {name: applied, expression: '"kubectl.kubernetes.io/last-applied-configuration"'}
    - {name: paused, expression: '"defib.dev/paused"'}
    - {name: isPaused, expression: 'variables.isRollout && variables.now.metadata.?annotations[?variables.paused].orValue("") == "true"'}
  validations:
    - expression: '!variables.isNew || variables.isRollout || has(variables.now.spec.approvedBy) || has(variables.now.spec.requestedBy)'
      messageExpression: '"an approver must sign: set spec.approvedBy or spec.requestedBy to " + request.userInfo.username'
      reason: Forbidden
    - expression: '!variables.isNew || (!has(variables.now.metadata.ownerReferences) && !has(variables.now.metadata.finalizers))'
      message: an approver may set neither ownerReferences nor finalizers
      reason: Forbidden
    - expression: >-
        variables.isNew || (
        ["labels", "ownerReferences", "finalizers"].all(field, variables.now.metadata[?field] == variables.before.metadata[?field]) &&
        [variables.now, variables.before].all(side, side.metadata.?annotations.orValue({}).all(key,
        key == variables.applied || (key == variables.paused && variables.isPaused) ||
        variables.now.metadata.?annotations[?key] == variables.before.metadata.?annotations[?key])))
      message: an approver may change no metadata, and may only pause a rollout; anything else takes the role defib-admin
      reason: Forbidden
    - expression: >-
        variables.isNew || !variables.isRollout || variables.now.spec == variables.before.spec ||
        (variables.now.spec.?suspend.orValue(false) == true &&
        [variables.now, variables.before].all(side, side.spec.all(field,
        field == "suspend" || variables.now.spec[?field] == variables.before.spec[?field])))
      message: an approver may only pause a rollout; anything else takes the role defib-admin
      reason: Forbidden
{{- range list "defib-agent-own-node" "defib-agent-own-records" "defib-own-name" "defib-approver" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
