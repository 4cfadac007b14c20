package config

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func file(t testing.TB, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func mustLoad(t *testing.T, flags Flags, environ ...string) *Config {
	t.Helper()
	c, err := Load(flags, environ)
	if err != nil {
		t.Fatal(err)
	}
	c.flags = Flags{} // so that only the values are compared
	return c
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	toml := "\ufeff[server]\r\nlisten = ':1'\r\n[storage]\r\ndir = 'file'\r\nmax_disk = 4096\r\nretain = '1h'\r\n[clickhouse]\r\npassword = 'old'\r\n"
	got := mustLoad(t, Flags{File: file(t, toml), Listen: ":3"},
		"CHPROXY_WAL_SERVER_LISTEN=:2", "CHPROXY_WAL_STORAGE_DIR=env", "CHPROXY_WAL_STORAGE_RETAIN=",
		"CHPROXY_WAL_CLICKHOUSE_PASSWORD_FILE="+file(t, " new \r\n"),
		"CHPROXY_WAL_PORT=tcp://10.0.0.1:8124", "CHPROXY_WAL_CLICKHOUSE_SERVICE_HOST=10.0.0.2",
		"CHPROXY_WAL_CLICKHOUSE_PORT=tcp://10.0.0.2:8123", "CHPROXY_WAL_CLICKHOUSE_PORT_8123_TCP_PROTO=tcp")
	want := Default()
	want.Server.Listen, want.Storage.Dir, want.Storage.MaxDisk, want.Storage.Retain = ":3", "env", 4*KiB, Duration(time.Hour)
	want.ClickHouse.Password, want.ClickHouse.PasswordFile = " new ", got.ClickHouse.PasswordFile
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestTheURLGivesUpItsSecrets(t *testing.T) {
	c := mustLoad(t, Flags{ClickHouse: "https://app:s3,cr%40t@a:8443/?database=logs , http://b/ch/"}).ClickHouse
	if !slices.Equal(c.URLs(), []string{"https://a:8443", "http://b/ch"}) || c.User != "app" || c.Password != "s3,cr@t" || c.Database != "logs" {
		t.Errorf("got %+v with the password %q", c, c.Password.Reveal())
	}
	encoded, _ := json.Marshal(c)
	if shown := fmt.Sprintf("%v %+v %#v %q %d %s", c, c, c, c.Password, c.Password, encoded); strings.Contains(shown, "s3,") {
		t.Errorf("the password shows in %s", shown)
	}
}

func TestARefusalNamesTheKeyAndNoSecret(t *testing.T) {
	for _, c := range []struct{ source, want string }{
		{"[storage]\nmaxdisk = 1", `unknown key "storage.maxdisk"`},
		{"listen = ':1'", `unknown key "listen"`},
		{"[storage]\nmax_disk = 'lots'", "storage.max_disk: want a size"},
		{"[storage]\nmax_disk = '1,5GiB'", "storage.max_disk: want a size"},
		{"[storage]\nmax_disk = 10", "storage.max_disk: must be at least"},
		{"[storage]\nmax_disk = 10GiB", "line 2, key max_disk"},
		{"[shipping]\ninterval = 5", "shipping.interval: want a duration"},
		{"[shipping]\ninterval = '0s'", "shipping.interval: must be above zero"},
		{"[server]\nlisten = '8124'", "server.listen"},
		{"[server]\ntls_cert_file = 'a'", "server.tls_key_file"},
		{"[server]\nadmin_token_file = '/dev/null'", "server.admin_token_file: /dev/null is empty"},
		{"[log]\nlevel = 'loud'", "log.level"},
		{"\xff\xfe[\x00", "not UTF-8"},
		{"[clickhouse]\npassword = hunter2", "line 2, key password"},
		{"[clickhouse]\npassword = ['hunter2']", "clickhouse.password"},
		{"[clickhouse]\npassword = 'hunter2'\npassword_file = 'a'", "not both"},
		{"[clickhouse]\nurl = 'http://u:hunter2%@h'", "clickhouse.url"},
		{"[clickhouse]\nurl = 'http://u:1/hunter2@h'", "clickhouse.url"},
		{"[clickhouse]\nurl = 'u:hunter2@h:9000'", "clickhouse.url"},
		{"[clickhouse]\nurl = 'http://a,b'", "clickhouse.url"},
		{"[clickhouse]\nurl = 'http://h?pasword=hunter2'", "clickhouse.url"},
		{"[clickhouse]\nurl = 'http://u:hunter2@h'\npassword = 'other'", "differs from clickhouse.password"},
		{"[tables]\nmatch = 'a.b'", "[[tables]]"},
		{"[[tables]]\nmatch = 'events'", "tables[1].match"},
		{"[[tables]]\nmatch = 'a.[b'", "tables[1].match"},
		{"[[tables]]\nmatch = '*'\nsettings = {async_insert = 1}", "tables[1].settings.async_insert"},
		{"[[producers]]\nname = 'a'\ntoken = 'hunter2'", "producers[1].tables"},
		{"[server]\nlisten = ':8124'\n[[producers]]\nname = 'a'\ntables = ['*']", "producers[1].token"},
		{"[server]\nadmin_token = 'hunter2'\n[[producers]]\nname = 'a'\ntoken = 'hunter2'\ntables = ['*']", "producers[1].token"},
		{"CHPROXY_WAL_CLICKHOUSE_PASWORD=hunter2", "CHPROXY_WAL_CLICKHOUSE_PASWORD"},
		{"CHPROXY_WAL_CLICKHOUSE_PORT=8123", "CHPROXY_WAL_CLICKHOUSE_PORT"},
		{"CHPROXY_WAL_SERVER_PPROF=maybe", "server.pprof"},
		{"CHPROXY_WAL_LIMITS_MAX_TABLES=many", "limits.max_tables"},
		{"CHPROXY_WAL_PRODUCERS_TOKEN=hunter2", "only in the file"},
	} {
		flags, environ := Flags{}, []string{c.source}
		if !strings.HasPrefix(c.source, envPrefix) {
			flags.File, environ = file(t, c.source), nil
		}
		_, err := Load(flags, environ)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", c.source, err, c.want)
		}
	}
}

func TestPatternsPickTablesAndProducers(t *testing.T) {
	c := mustLoad(t, Flags{File: file(t, `
tables = [{match = "a.t?", settings = {insert_quorum = 2}}, {match = "a.*", key_by_content = true}]
producers = [{name = "local", tables = ["logs.*"]}]`)})
	if c.Table("a.t1").Settings["insert_quorum"] != "2" || !c.Table("a.x/y").KeyByContent || c.Table("b.t1").Match != "" {
		t.Errorf("wrong matches in %+v", c.Tables)
	}
	if p := c.Producers[0]; !p.Allows("logs.web") || p.Allows("logs2.web") {
		t.Errorf("wrong matches in %+v", p)
	}
}

func TestTLSFilesServeAndTrust(t *testing.T) {
	issuer := httptest.NewTLSServer(http.NotFoundHandler())
	defer issuer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certFile := file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})))
	keyFile := file(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	if server.TLS, err = (Server{TLSCertFile: certFile, TLSKeyFile: keyFile}).TLS(); err != nil {
		t.Fatal(err)
	}
	server.StartTLS()
	defer server.Close()
	trust, err := ClickHouse{CAFile: certFile}.TLS()
	if err != nil {
		t.Fatal(err)
	}
	reply, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: trust}}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
	if _, err := (ClickHouse{CAFile: keyFile}).TLS(); err == nil || !strings.Contains(err.Error(), "clickhouse.ca_file") {
		t.Errorf("a key as the authority: %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("[[tables]]\nmatch = 'a.*'\nsettings = {a = 1}", "http://u:p@h/?database=d,https://g")
	f.Add("clickhouse = 1\n[storage]\nmax_disk = '1GiB'", "")
	f.Fuzz(func(t *testing.T, toml, url string) {
		if strings.Contains(toml, "_file") {
			t.Skip("it would read whatever path the fuzzer makes up")
		}
		c, err := Load(Flags{File: file(t, toml), ClickHouse: url}, nil)
		if err == nil && strings.ContainsAny(c.ClickHouse.URL, "@?") {
			t.Errorf("the URL %q may hold a secret", c.ClickHouse.URL)
		}
	})
}
