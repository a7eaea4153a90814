FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package geminga

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/geminga /usr/local/bin/geminga
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/geminga"]
