# From the root of the repository: docker build --file deploy/Dockerfile --tag weave .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package weave-ctl --package weave-examples --bins \
    && install -D --target-directory=/image/bin target/release/weave target/release/reference-agent \
    && install -d --mode=0770 --owner=65532 --group=65532 /image/lib/weave

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /image/bin/ /usr/local/bin/
COPY --from=build /image/lib/ /var/lib/
# By number, or Kubernetes cannot check that it is not root.
USER 65532:65532
WORKDIR /var/lib/weave
ENV WEAVE_CONFIG=/etc/weave/weave.yaml
EXPOSE 8443
ENTRYPOINT ["weave"]
