# Build it in the project's root: docker build -f deploy/Dockerfile -t keyload .
ARG GO_IMAGE=docker.io/library/golang:1.26
FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/keyload ./cmd/keyload \
    && mkdir -p /owned/data /owned/secrets /owned/tmp

FROM scratch
COPY --from=build /out/keyload /usr/local/bin/keyload
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /owned/data /var/lib/keyload
COPY --from=build --chown=65532:65532 /owned/secrets /etc/keyload
COPY --from=build --chown=65532:65532 /owned/tmp /tmp
USER 65532:65532
ENV PATH=/usr/local/bin HOME=/tmp \
    KEYLOAD_DATA=/var/lib/keyload KEYLOAD_GRPC=:7400 KEYLOAD_HTTP=:7401 KEYLOAD_RAFT=:7402
VOLUME /var/lib/keyload
EXPOSE 7400 7401 7402
HEALTHCHECK --interval=10s --timeout=10s --start-period=1m CMD ["keyload", "healthcheck"]
ENTRYPOINT ["keyload"]
CMD ["serve"]
