use super::*;

#[tokio::test]
async fn a_rotated_agent_presents_its_new_certificate_and_its_streams_go_on() -> Result<()> {
    let (cluster, gate) = worker().await;
    let before = cluster.caller("ada")?.ping("worker").await?;
    let events = counting(&cluster.caller("ada")?, "worker", &gate).await;

    let svid = cluster.rotate("worker")?;
    cluster.rotate("ada")?;
    assert_ne!(svid.chain(), before.chain());
    assert_eq!(cluster.caller("ada")?.ping("worker").await?.chain(), svid.chain());
    assert_counts_on(events, &gate).await;
    Ok(())
}

#[tokio::test]
async fn without_a_valid_svid_at_either_end_no_call_passes() -> Result<()> {
    let (cluster, _) = worker().await;
    for name in ["ada", "worker"] {
        let losses: [&dyn Fn() -> _; 2] =
            [&|| cluster.withdraw(name), &|| cluster.rotate_for(name, Duration::ZERO).map(drop)];
        for lose in losses {
            assert_eq!(echoed(&cluster.caller("ada")?, "worker").await?, "hello");
            lose()?;
            // Neither new roots nor a new domain's bundle may bring the identity back.
            cluster.rotate_roots()?;
            cluster.caller(&format!("spiffe://{name}.example/agent/x"))?;
            unreachable(cluster.caller("ada")?.ping("worker").await);
            cluster.rotate(name)?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_resumes_under_new_roots() -> Result<()> {
    let (cluster, gate) = worker().await;
    let ada = cluster.caller("ada")?;
    let (link, old) = (cluster.link("ada", "worker")?, ada.identity().svid()?);
    let mut events = counting(&ada, "worker", &gate).await;
    let connections = link.connections();

    cluster.rotate_roots()?;
    assert!(cluster.agent("worker")?.outbound().identity().verify(old.chain()).is_err());
    in_time(async {
        while link.connections() == connections {
            let waited = tokio::time::timeout(Duration::from_millis(20), next_number(&mut events)).await;
            assert!(waited.is_err(), "the stream should be quiet, but gave {waited:?}");
        }
    })
    .await;
    assert_counts_on(events, &gate).await;
    Ok(())
}
