package httpapi_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// status posts a query with a client, and returns 0 if there is no reply.
func status(t *testing.T, client *http.Client, base, query string) int {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, base, strings.NewReader(query))
	reply, err := client.Do(request)
	if err != nil {
		return 0
	}
	_ = reply.Body.Close()
	return reply.StatusCode
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	db, dir := chtest.NewDatabase(t), t.TempDir()
	table := db.Create("t", "id UInt64")
	upstream, _ := url.Parse(db.URL)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(upstream))
	front.Config.ErrorLog = log.New(io.Discard, "", 0) // one handshake is meant to fail
	front.StartTLS()
	defer front.Close()

	// The one certificate is its own authority, and serves both sides.
	key, _ := x509.MarshalPKCS8PrivateKey(front.TLS.Certificates[0].PrivateKey)
	for name, block := range map[string]*pem.Block{"cert": {Type: "CERTIFICATE", Bytes: front.Certificate().Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}} {
		if err := os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	proxy := chtest.NewProxy(t, chtest.ProxyOptions{
		ClickHouse: front.URL,
		Config:     fmt.Sprintf("[server]\ntls_cert_file = '%[1]s/cert'\ntls_key_file = '%[1]s/key'\n[clickhouse]\nca_file = '%[1]s/cert'", dir),
	})
	proxy.Spawn()
	base := (&url.URL{Scheme: "https", Host: proxy.Address, User: url.UserPassword(db.User, db.Password), RawQuery: "chproxy_wait=1m"}).String()
	chtest.Eventually(t, "a query passes", func() bool { return status(t, front.Client(), base, "SELECT 1") == 200 })
	if got := status(t, front.Client(), base, "INSERT INTO "+table+" VALUES (1)"); got != 200 || db.Int("SELECT count() FROM t") != 1 {
		t.Errorf("an insert got %d", got)
	}

	untrusting := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: front.URL})
	refused(t, untrusting.Do(chtest.Request{Body: "SELECT 1"}), 503, 210)
}

func TestAnAnonymousProducerOnAUnixSocket(t *testing.T) {
	// Not t.TempDir, whose path may be too long for a socket.
	dir, err := os.MkdirTemp("", "sock") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "s")
	r := rigAsWriter(t, "CHPROXY_WAL_SERVER_UNIX_SOCKET="+path)
	r.db.Create("open", "id UInt64")
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}}}
	if got := status(t, client, "http://proxy/", "INSERT INTO open VALUES (1)"); got != 200 {
		t.Errorf("an insert got %d", got)
	}
	r.holds("SELECT * FROM open", "(1)")
}
