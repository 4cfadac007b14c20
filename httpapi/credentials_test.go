package httpapi

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

func TestCredentialsAreReadAsClickHouseReadsThem(t *testing.T) {
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("ann:a:b"))
	for name, c := range map[string]struct {
		query  string
		header map[string]string
		want   auth.Credentials // zero for a refusal
	}{
		"none":                   {want: auth.Credentials{User: "default"}},
		"never":                  {header: map[string]string{"Authorization": "never"}, want: auth.Credentials{User: "default"}},
		"basic":                  {header: map[string]string{"Authorization": basic}, want: auth.Credentials{User: "ann", Password: "a:b"}},
		"headers":                {header: map[string]string{"X-ClickHouse-User": "ann", "X-ClickHouse-Key": "k"}, want: auth.Credentials{User: "ann", Password: "k"}},
		"password alone":         {query: "password=p", want: auth.Credentials{User: "default", Password: "p"}},
		"parameters beat basic":  {query: "user=bob", header: map[string]string{"Authorization": basic}, want: auth.Credentials{User: "bob"}},
		"bearer":                 {header: map[string]string{"Authorization": "bearer t"}, want: auth.Credentials{Token: "t"}},
		"headers and basic":      {header: map[string]string{"X-ClickHouse-User": "ann", "Authorization": basic}},
		"headers and parameters": {query: "password=", header: map[string]string{"X-ClickHouse-User": "ann"}},
		"key alone":              {header: map[string]string{"X-ClickHouse-Key": "k"}},
		"empty user":             {query: "user="},
		"empty bearer":           {header: map[string]string{"Authorization": "Bearer "}},
		"certificate":            {header: map[string]string{"X-ClickHouse-User": "ann", "X-ClickHouse-SSL-Certificate-Auth": "on"}},
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/?"+c.query, http.NoBody)
		for key, value := range c.header {
			r.Header.Set(key, value)
		}
		got, err := readCredentials(r, r.URL.Query())
		if refuse := c.want == (auth.Credentials{}); refuse != (err != nil) || !refuse && got != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
