# The image holds the release archive's static binary and its licences. docs/reference/installing.md says how to run it.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN go run ./tools/release -targets "linux/$TARGETARCH" -out /out \
    && tar -xzf /out/*.tar.gz -C /out --strip-components 1 \
    && install -D /out/peernode /image/usr/bin/peernode \
    && install -D -m 644 -t /image/usr/share/doc/gimbal /out/LICENSE /out/NOTICES.txt \
    && install -D -m 644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && mkdir -m 700 -p /volume/data

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /volume /
USER 65532:65532
ENV HOME=/data GIMBAL_DIR=/data GIMBAL_LISTEN=/ip4/0.0.0.0/tcp/4001,/ip4/0.0.0.0/udp/4001/quic-v1
VOLUME /data
EXPOSE 4001/tcp 4001/udp
ENTRYPOINT ["/usr/bin/peernode"]
CMD ["serve"]
