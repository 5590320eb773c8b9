use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, plan, resource};
use serde_json::{Value, json};

use crate::{drains::BUDGET, *};

#[test]
fn the_command_narrows_follows_and_explains_a_fleet() {
    let cluster = Cluster::with(
        &["node1", "node2"],
        "approvals: [{id: rack-b, selector: {nodeSelector: {rack: b}}, persistent: true}]",
    );
    cluster.add_node("hgx");
    cluster.start_agent_with("hgx", "--simulate=nvidia");
    cluster.run("kubectl label node node1 rack=a; kubectl label node node2 rack=b");
    cluster.run("command defib --kubeconfig admin.kubeconfig events -w -l rack=b >watched 2>&1 & echo $! >watcher");
    cluster.await_success("grep 'No events' watched");
    let open = cluster.inject("node1", GPU, "wedged");
    assert!(
        open.state_message.ends_with("persistent approval test/rack-b does not select this node"),
        "{}",
        open.state_message
    );
    cluster.run(&format!("defib inject --node node2 {GPU} wedged"));
    let done = cluster.await_state_on("node2", GPU, Succeeded).id;
    cluster.await_success(&format!("grep '{done} .*succeeded' watched"));
    cluster.assert_absence("kill $(cat watcher); cat watched", "node1");

    let ids = |flags: &str| {
        let events: Vec<RecoveryEvent> =
            serde_saphyr::from_str(&cluster.run(&format!("defib events -o yaml {flags}"))).unwrap();
        events.into_iter().map(|event| event.id).collect::<Vec<_>>()
    };
    assert_eq!(ids("--since 1h"), [open.id.clone(), done.clone()]);
    assert_eq!(
        [ids("--open"), ids("-l 'rack in (b,c)'"), ids("--open -l rack!=a"), ids("--since 1ms")],
        [vec![open.id.clone()], vec![done], vec![], vec![]]
    );
    cluster.refuses("defib events -l 'rack in'", 2, "unable to parse");
    cluster.run("defib events -o wide | grep 'NeedsApproval *test'; defib devices -o wide | grep 8086:e20b");
    cluster.run(&format!(
        "[ $(defib devices --unhealthy -o json | grep -c '\"address\"') = 1 ]; defib describe node1 | grep {}",
        open.id
    ));
    cluster.refuses(&format!("defib describe {GPU} --node node1"), 0, "faulty");
    cluster.refuses(&format!("defib describe {GPU}"), 2, "say which with --node");
    cluster.refuses("defib describe node9", 2, "there is no event, node or device node9");

    for name in ["db", "web"] {
        cluster.add_pod("node1", name, json!({ "labels": { "app": name } }), json!({}));
    }
    cluster.run(BUDGET);
    let preview = cluster.run(&format!("defib approve {} --dry-run", open.id));
    assert!(
        preview.contains("evicts default/db, default/web") && preview.contains("default/guard is in the way"),
        "{preview}"
    );
    assert_eq!(cluster.pods(), "db web");

    // A third faulty node is one more than maxFaulty allows.
    cluster.apply(&plan(""));
    cluster.inject("node2", OTHER, "wedged");
    let gpu = "0000:2a:00.0";
    cluster.inject("hgx", gpu, "xid-reset");
    cluster.await_on("hgx", gpu, |event| {
        event.state_message.contains("left schedulable, since plan test has exceeded its maxFaulty")
    });
    assert!(!cluster.is_tainted("hgx"));
    cluster.run("defib events | grep 'hgx .* 119 '; kubectl get noderecovery hgx | grep ' 119 '");
    logs_in_as_kubectl_does(&cluster);
}

/// An OpenID provider that gives a new id token for the refresh token `again`.
const ISSUER: &str = r#"
import http.server, json, ssl, sys
class Issuer(http.server.BaseHTTPRequestHandler):
    def answer(self, body):
        self.send_response(200); self.end_headers(); self.wfile.write(json.dumps(body).encode())
    def do_GET(self):
        self.answer({"token_endpoint": "https://10.96.0.2:8443/token"})
    def do_POST(self):
        is_known = b"refresh_token=again" in self.rfile.read(int(self.headers["content-length"]))
        self.answer({"id_token": sys.argv[1]} if is_known else {})
    def finish(self):
        super().finish(); self.request.unwrap()
server = http.server.HTTPServer(("10.96.0.2", 8443), Issuer)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.crt", "server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
"#;

fn logs_in_as_kubectl_does(cluster: &Cluster) {
    // The API server has the first in its list of tokens. The second expired in 1970.
    let (valid, expired) = ("e30.eyJleHAiOjk5OTk5OTk5OTl9.x", "e30.eyJleHAiOjF9.x");
    let log_in = |user: Value| {
        cluster.run(&format!("sed 's|{{token: admin}}|{user}|' admin.kubeconfig >login.kubeconfig"));
        cluster.try_run("SSL_CERT_FILE=ca.crt KUBECONFIG=login.kubeconfig defib status")
    };
    let credential = json!({ "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": { "token": valid } });
    cluster.write("credential.json", &credential.to_string());
    let exec = |file| json!({ "exec": { "apiVersion": credential["apiVersion"], "interactiveMode": "Never", "command": "cat", "args": [file] } });
    assert_eq!(log_in(exec("credential.json")).code, 0);
    assert!(log_in(exec("absent.json")).stderr.contains("absent.json"));

    cluster.write("issuer.py", ISSUER);
    cluster.run(&format!("python3 issuer.py {valid} >issuer.log 2>&1 & echo $! >issuer"));
    cluster.await_success("grep listening issuer.log");
    let oidc = |token| {
        let config = json!({
            "id-token": token, "refresh-token": "again", "idp-issuer-url": "https://10.96.0.2:8443",
            "client-id": "kubectl", "client-secret": "none",
        });
        log_in(json!({ "auth-provider": { "name": "oidc", "config": config } }))
    };
    let outputs = [valid, expired].map(oidc);
    cluster.run("kill $(cat issuer)");
    assert!(outputs.iter().all(|output| output.code == 0), "{outputs:?}");
}

#[test]
fn a_rollout_is_steered_with_its_spec_left_as_git_has_it() {
    let cluster = Cluster::with(&["node1", "node2"], "");
    cluster.write("firmware/new/gfx.bin", "BMG__21.1182\n");
    let content = "content: {source: {volumeSource: {name: new}}, files: [{type: GFX, filename: gfx.bin}]}";
    let spec = format!(
        "pciDeviceID: '0xe20b', suspend: true, holdAfterCanary: true, soakSeconds: 0, drain: {{timeoutSeconds: 2}}, {content}"
    );
    cluster.write("git.yaml", &resource("GPUFirmwareUpdate", &spec));
    // Argo CD and Flux put back every field that Git has, and leave other annotations alone.
    let sync = "kubectl apply --server-side --force-conflicts --field-manager argocd-controller -f git.yaml";
    cluster.add_pod("node2", "db", json!({ "labels": { "app": "db" } }), json!({}));
    cluster.run(&format!("{BUDGET}; {sync}"));
    // Once both nodes have reported, the first by name becomes the canary.
    cluster.await_rollout(|status| {
        status.state == Some(UpdateState::Suspended) && status.counts.get("pending") == Some(&16)
    });

    cluster.run(&format!("defib rollout resume test; {sync}"));
    assert_eq!(cluster.await_rollout(|status| status.held).completed_nodes, ["node1"]);
    cluster.run(&format!("defib rollout pause test; {sync}"));
    cluster.await_rollout_state(UpdateState::Suspended);
    cluster.run(&format!("defib rollout resume test; {sync}; defib rollout promote test; {sync}"));
    cluster.refuses("defib rollout status test --wait", 1, "node2");
    // On a busy machine, an eviction can outlast the drain's 2 s.
    cluster.run(&format!("kubectl delete pod db; defib rollout retry test --wait; {sync}"));
    assert_eq!(cluster.await_rollout_state(UpdateState::Completed).progress, "2/2");
    assert_eq!(cluster.get("gpufirmwareupdate test")["metadata"]["generation"], 1);
}
