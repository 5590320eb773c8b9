#!/bin/sh
# Starts etcd, an API server, a controller manager and a scheduler, with their files in the current folder.
# It must be in a network namespace of its own: the API server listens on all of its addresses.
set -eu
[ -z "$(ip -o address)" ] || { echo "not in a new network namespace" >&2; exit 1; }
ip link set lo up
# The first is the kubernetes Service. Agents outside pods use the second, which a test can take away.
ip address add 10.96.0.1/32 dev lo
ip address add 10.96.0.2/32 dev lo

key() { openssl ecparam -name prime256v1 -genkey -noout -out "$1"; }
key ca.key
key server.key
key accounts.key
# Valid since yesterday, for the programs whose clocks a test sets back.
# faketime names a semaphore after its pid, which is the same in every bed, so it gets a /dev/shm of its own.
yesterday() { unshare --mount sh -ec 'mount -t tmpfs tmpfs /dev/shm; faketime -f -1d "$@"' sh "$@"; }
yesterday openssl req -x509 -key ca.key -subj /CN=test-ca -out ca.crt
yesterday openssl req -x509 -CA ca.crt -CAkey ca.key -key server.key -subj /CN=api -out server.crt \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.96.0.1,IP:10.96.0.2
cat >tokens.csv <<'END'
admin,admin,1,system:masters
kubelet,system:node:node1,2,system:nodes
viewer,viewer,3
approver,approver,4
e30.eyJleHAiOjk5OTk5OTk5OTl9.x,oidc,5,system:masters
END
for user in admin kubelet viewer approver; do
    cat >"$user.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://10.96.0.1", certificate-authority: $PWD/ca.crt}}]
users: [{name: test, user: {token: $user}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
END
done
chmod 600 ./*.kubeconfig
cat >audit.yaml <<'END'
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts:defib-system"]}]
END

# The rule that GKE adds: a pod with a critical priority class needs a quota for that class in its namespace.
cat >admission.yaml <<'END'
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
END

gates=--feature-gates=${FEATURE_GATES:-}
etcd --data-dir etcd --unsafe-no-fsync >etcd.log 2>&1 &
kube-apiserver "$gates" --runtime-config="${RUNTIME_CONFIG:-}" --admission-control-config-file=admission.yaml \
    --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address=10.96.0.1 --endpoint-reconciler-type=none \
    --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement \
    --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key --allow-privileged \
    --kubelet-preferred-address-types=InternalIP --audit-policy-file=audit.yaml --audit-log-path=audit.log \
    >apiserver.log 2>&1 &
until kubectl --kubeconfig admin.kubeconfig get --raw /readyz >/dev/null 2>&1; do sleep 0.3; done

# Here, so that the garbage collector knows of them from its start; it looks for new kinds only every 30 s.
[ -z "${MANIFEST:-}" ] || kubectl --kubeconfig admin.kubeconfig create -f "$MANIFEST" >/dev/null
if [ "${BARE:-}" = true ]; then
    touch ready
    wait
fi
# Nodes that a test makes up send no heartbeats.
kube-controller-manager "$gates" --kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false \
    --root-ca-file=ca.crt --service-account-private-key-file=accounts.key --flex-volume-plugin-dir=flex \
    --node-monitor-grace-period=1h --node-monitor-period=1s --kube-api-qps=200 >controllers.log 2>&1 &
kube-scheduler "$gates" --kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false >scheduler.log 2>&1 &
until kubectl --kubeconfig admin.kubeconfig get serviceaccount default >/dev/null 2>&1; do sleep 0.3; done
touch ready
wait
