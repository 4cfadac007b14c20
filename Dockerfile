FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /chproxy-wal ./cmd/chproxy-wal

# Alpine brings the CA certificates, and wget for the health check.
FROM alpine:3.22
RUN adduser -D -H -u 10001 chproxy-wal && install -d -o 10001 -g 10001 /var/lib/chproxy-wal
COPY --from=build /chproxy-wal /usr/local/bin/chproxy-wal
USER 10001:10001
ENV CHPROXY_WAL_SERVER_LISTEN=:8124 CHPROXY_WAL_STORAGE_DIR=/var/lib/chproxy-wal/data
VOLUME /var/lib/chproxy-wal
EXPOSE 8124
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8124/healthz"]
ENTRYPOINT ["chproxy-wal"]
CMD ["serve"]
