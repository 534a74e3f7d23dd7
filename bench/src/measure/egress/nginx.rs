//! nginx as a plain proxy: one worker, kept connections, no buffering and no log.

use std::{fs, net::SocketAddr, time::Duration};

use anyhow::{Result, bail};
use tokio::{net::TcpStream, process::Child};

use crate::{
    process::{free_address, pinned},
    site::{Site, provided},
};

/// It is killed when the child is dropped.
pub(super) async fn start(site: &Site, target: SocketAddr) -> Result<(Child, SocketAddr)> {
    let (address, folder) = (free_address()?, site.path("nginx"));
    let config = format!(
        r#"daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .;
    proxy_temp_path .;
    fastcgi_temp_path .;
    uwsgi_temp_path .;
    scgi_temp_path .;
    client_body_buffer_size 256k;
    keepalive_requests 100000000;
    upstream target {{ server {target}; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen {address};
        location / {{
            proxy_pass http://target;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_buffer_size 64k;
            proxy_buffers 4 64k;
        }}
    }}
}}
"#
    );
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("nginx.conf"), config)?;
    let mut command = pinned(provided("WEAVE_BENCH_NGINX")?);
    let mut child = command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]).spawn()?;
    while TcpStream::connect(address).await.is_err() {
        if child.try_wait()?.is_some() {
            bail!("nginx ended before it listened");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok((child, address))
}
