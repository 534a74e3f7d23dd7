//! A real Kubernetes API server takes what the chart renders. It has no node, so no pod runs.

use std::{fs, net::SocketAddr};

use reqwest::{Certificate, Client};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    deployment::{helm, objects},
    harness::{Process, eventually, free_address, provided, workspace_root},
};

const TOKEN: &str = "only-for-this-test";

struct ApiServer {
    address: SocketAddr,
    client: Client,
    _programs: [Process; 2],
    _folder: TempDir,
}

impl ApiServer {
    async fn start() -> Self {
        let (folder, [address, etcd, etcd_peers]) =
            (TempDir::new().unwrap(), [(); 3].map(|()| free_address()));
        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let tokens = format!("{TOKEN},admin,admin,system:masters\n");
        for (name, text) in [
            ("tls.crt", tls.cert.pem()),
            ("tls.key", tls.signing_key.serialize_pem()),
            ("tokens.csv", tokens),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let run = |program, flags: String| {
            Process::start(provided(program).current_dir(folder.path()).args(flags.split_whitespace()))
        };
        let etcd_flags = format!(
            "--data-dir=etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd}
             --listen-peer-urls=http://{etcd_peers} --initial-advertise-peer-urls=http://{etcd_peers}
             --initial-cluster=default=http://{etcd_peers}"
        );
        let server_flags = format!(
            "--etcd-servers=http://{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-issuer=https://{address} --service-account-key-file=tls.crt
             --service-account-signing-key-file=tls.key",
            address.port()
        );
        let programs = [run("WEAVE_TEST_ETCD", etcd_flags), run("WEAVE_TEST_API_SERVER", server_flags)];
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([Certificate::from_der(tls.cert.der()).unwrap()])
            .build()
            .unwrap();
        let ready = || client.get(format!("https://{address}/readyz")).bearer_auth(TOKEN).send();
        eventually(async || ready().await.ok()?.error_for_status().ok()).await;
        Self { address, client, _programs: programs, _folder: folder }
    }

    /// An unknown field is an error, and so is a warning.
    async fn create(&self, object: &Value) -> Result<(), String> {
        let (version, kind) =
            (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = object["metadata"]["namespace"]
            .as_str()
            .map(|name| format!("namespaces/{name}/"))
            .unwrap_or_default();
        let plural = kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
        let url = format!("https://{}/{root}/{version}/{scope}{plural}?fieldValidation=Strict", self.address);
        let response = self.client.post(url).bearer_auth(TOKEN).json(object).send().await.unwrap();
        match response.headers().get("warning") {
            Some(warning) => Err(format!("{kind}: {warning:?}")),
            None if response.status().is_success() => Ok(()),
            None => Err(format!("{kind}: {}", response.text().await.unwrap())),
        }
    }
}

/// Stands in for the definition that SPIRE's controller installs, with the fields that the chart uses.
fn registration_kind() -> Value {
    let (text, selector) =
        (json!({"type": "string"}), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let list = json!({"type": "array", "items": text});
    let fields = json!({
        "className": text, "spiffeIDTemplate": text, "namespaceSelector": selector, "podSelector": selector,
        "workloadSelectorTemplates": list, "federatesWith": list,
    });
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "clusterspiffeids.spire.spiffe.io"},
        "spec": {
            "group": "spire.spiffe.io",
            "scope": "Cluster",
            "names": {"kind": "ClusterSPIFFEID", "plural": "clusterspiffeids"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// What the workload's controller would make. Pod Security is enforced only on pods.
fn pod_of(workload: &Value) -> Value {
    let mut pod = workload["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    (pod["metadata"]["name"], pod["metadata"]["namespace"]) =
        ("pod".into(), workload["metadata"]["namespace"].clone());
    for claim in workload["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let name = &claim["metadata"]["name"];
        pod["spec"]["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    pod
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kube-apiserver and etcd; run by cargo xtask interop"]
async fn every_rendering_of_the_chart_is_accepted_in_a_restricted_namespace() {
    let server = ApiServer::start().await;
    server.create(&registration_kind()).await.unwrap();
    let examples = fs::read_dir(workspace_root().join("deploy/chart/ci")).unwrap();
    let examples =
        examples.map(|file| file.unwrap().file_name().to_str().unwrap().replace("-values.yaml", ""));
    let changed = [
        ("gateway", "--set=gateway.tlsSecret=,config.gateway.tls_ends_before=true,service.type=ClusterIP"),
        ("replicas", "--set=autoscaling.enabled=false,replicas=3"),
        ("sidecar", "--set=networkPolicy.enabled=false,spire.register=false,runAsUser=null"),
    ];
    let renderings = examples
        .map(|example| (example, None))
        .chain(changed.map(|(example, flag)| (example.into(), Some(flag))));

    for (number, (example, flag)) in renderings.enumerate() {
        let (name, level) = (format!("{example}-{number}"), "restricted");
        let labels =
            json!({"pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/warn": level});
        server.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).await.unwrap();
        let objects = objects(helm("template", &example).args(["--namespace", &name]).args(flag));
        for object in &objects {
            assert_eq!(server.create(object).await, Ok(()), "{name}");
        }

        let mut pod = pod_of(objects.iter().find(|object| object["spec"]["template"].is_object()).unwrap());
        assert_eq!(server.create(&pod).await, Ok(()), "{name}");
        pod["spec"]["hostPID"] = true.into();
        assert!(server.create(&pod).await.unwrap_err().contains("violates PodSecurity"), "{name}");
    }
}
