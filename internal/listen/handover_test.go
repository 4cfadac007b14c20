package listen

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// withTLS gives cfg a certificate, and returns the configuration of a client that trusts it.
func withTLS(t *testing.T, cfg *config.Server) *tls.Config {
	holder, dir := httptest.NewTLSServer(nil), t.TempDir()
	holder.Close()
	key, err := x509.MarshalPKCS8PrivateKey(holder.TLS.Certificates[0].PrivateKey)
	chtest.Must(t, err)
	cfg.TLSCertFile, cfg.TLSKeyFile = filepath.Join(dir, "cert"), filepath.Join(dir, "key")
	chtest.Must(t, os.WriteFile(cfg.TLSCertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: holder.Certificate().Raw}), 0o600))
	chtest.Must(t, os.WriteFile(cfg.TLSKeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	client := &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(holder.Certificate())
	return client
}

func TestAHandOverWaitsForTheRequestOfANewTLSConnection(t *testing.T) {
	t.Parallel()
	cfg := config.Default()
	cfg.Server.Listen = "127.0.0.1:0"
	dialer := tls.Dialer{Config: withTLS(t, &cfg.Server)}
	server, err := Serve(Options{
		Config: cfg, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		Limiter: NewLimiter(10, nil), Memory: budget.NewMemory(int64(64 * config.MiB)),
	})
	chtest.Must(t, err)
	server.PrepareHandOver(t.Context())
	conn, err := dialer.DialContext(t.Context(), "tcp", server.Addresses()[0])
	chtest.Must(t, err)
	defer conn.Close()
	time.AfterFunc(2*tlsGrace, func() { _, _ = io.WriteString(conn, post("/", whole)) })

	sockets, err := server.HandOver(t.Context())
	chtest.Must(t, err)
	chtest.Must(t, syscall.Close(sockets[httpKey].FD))
	if got := status(conn); got != http.StatusOK {
		t.Errorf("the request got the status %d", got)
	}
}
