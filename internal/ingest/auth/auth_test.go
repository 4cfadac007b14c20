package auth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

func TestCredentialsAreReadAsClickHouseReadsThem(t *testing.T) {
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("ann:a:b"))
	for name, c := range map[string]struct {
		query  string
		header map[string]string
		want   Credentials // zero for a refusal
	}{
		"none":                   {want: Credentials{User: "default"}},
		"never":                  {header: map[string]string{"Authorization": "never"}, want: Credentials{User: "default"}},
		"basic":                  {header: map[string]string{"Authorization": basic}, want: Credentials{User: "ann", Password: "a:b"}},
		"headers":                {header: map[string]string{"X-ClickHouse-User": "ann", "X-ClickHouse-Key": "k"}, want: Credentials{User: "ann", Password: "k"}},
		"password alone":         {query: "password=p", want: Credentials{User: "default", Password: "p"}},
		"parameters beat basic":  {query: "user=bob", header: map[string]string{"Authorization": basic}, want: Credentials{User: "bob"}},
		"bearer":                 {header: map[string]string{"Authorization": "bearer t"}, want: Credentials{Token: "t"}},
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
		got, err := Read(r, r.URL.Query())
		if refuse := c.want == (Credentials{}); refuse != (err != nil) || !refuse && got != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

var (
	ann       = Credentials{User: "ann", Password: "correct horse"}
	errDenied = errors.New("denied")
)

func open(t *testing.T, dir string) *Keeper {
	t.Helper()
	k, err := Open(dir, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	k.hasher.rounds = 2
	return k
}

// admitted checks c against a server that would answer with the given error.
func admitted(k *Keeper, c Credentials, scope string, answer error) bool {
	v, err := k.Check(c, scope, time.Minute, func(context.Context) (Facts, error) { return Facts{Database: "logs"}, answer })
	return err == nil && v.Database == "logs"
}

func TestAYesLastsUntilTheServerSaysOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		k := open(t, dir)
		expect := func(want bool, c Credentials, scope string, answer error, when string) {
			t.Helper()
			if admitted(k, c, scope, answer) != want {
				t.Errorf("%s: admitted is not %v", when, want)
			}
		}
		expect(false, ann, "t", ErrNoVerdict, "never checked")
		expect(true, ann, "t", nil, "first check")
		expect(true, ann, "u", nil, "first check")
		expect(true, ann, "t", errDenied, "within the ttl")
		time.Sleep(time.Hour)
		expect(true, ann, "t", ErrNoVerdict, "expired in an outage")

		k = open(t, dir)
		expect(false, Credentials{User: "ann", Password: "guess"}, "t", ErrNoVerdict, "wrong password after a restart")
		expect(true, ann, "t", ErrNoVerdict, "after a restart")
		expect(false, ann, "v", ErrNoVerdict, "another table")
		time.Sleep(time.Hour)
		expect(false, ann, "t", errDenied, "grant revoked")

		k = open(t, dir)
		expect(false, ann, "t", ErrNoVerdict, "outage after the grant was revoked")
		expect(true, ann, "u", ErrNoVerdict, "the other grant")

		k = open(t, dir)
		expect(false, ann, "t", ErrWrongCredentials, "password changed")
		k = open(t, dir)
		expect(false, ann, "u", ErrNoVerdict, "outage after the password changed")

		expect(true, ann, "t", nil, "restored")
		time.Sleep(maxIdle + time.Hour)
		expect(false, ann, "t", ErrNoVerdict, "unused for too long")
	})
}

func TestALoginKeepsItsNameAndHidesItsPassword(t *testing.T) {
	dir := t.TempDir()
	name := open(t, dir).Confirm(ann)
	if k := open(t, dir); k.Confirm(ann) != name || open(t, dir).Recall(ann) != name {
		t.Error("the name changed with a restart")
	}
	text, err := os.ReadFile(filepath.Join(dir, name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	sum := sha256.Sum256([]byte(ann.Password))
	for _, leak := range []string{ann.Password, hex.EncodeToString(sum[:]), base64.StdEncoding.EncodeToString(sum[:])} {
		if strings.Contains(string(text), leak) {
			t.Errorf("the file holds %q", leak)
		}
	}
}

func TestGuessingBuysFewSlowHashes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		bob := Credentials{User: "bob", Password: "staple"}
		if k := open(t, dir); !admitted(k, ann, "t", nil) || !admitted(k, bob, "t", nil) {
			t.Fatal("not admitted")
		}
		k := open(t, dir)
		before := k.hasher.unproven.Tokens()
		for n := range 500 {
			admitted(k, Credentials{User: "ann", Password: strconv.Itoa(n)}, "t", ErrNoVerdict)
			admitted(k, Credentials{User: strconv.Itoa(n), Password: "x"}, "t", ErrWrongCredentials)
		}
		if hashes := before - k.hasher.unproven.Tokens(); hashes != 4 {
			t.Errorf("1,000 guesses cost %v hashes", hashes)
		}
		if !admitted(k, bob, "t", ErrNoVerdict) {
			t.Error("guesses at one user locked another out")
		}
		if !admitted(k, ann, "t", nil) {
			t.Error("guesses locked out a user whom the server admits")
		}
	})
}

func TestOneUsersPasswordsAreBounded(t *testing.T) {
	dir := t.TempDir()
	k := open(t, dir)
	name := k.Confirm(ann)
	for n := range 100 {
		k.Confirm(Credentials{User: "open", Password: strconv.Itoa(n)})
	}
	if files, _ := os.ReadDir(dir); len(k.logins) != 1+maxPerUser || len(files) > len(k.logins) || k.Recall(ann) != name {
		t.Errorf("%d logins in %d files", len(k.logins), len(files))
	}
}
