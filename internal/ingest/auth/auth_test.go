package auth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

var (
	ann       = Credentials{User: "ann", Password: "correct horse"}
	errDenied = errors.New("denied")
)

func open(t *testing.T, dir string) *Logins {
	t.Helper()
	ls, err := Open(dir, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	ls.hasher.rounds = 2
	return ls
}

// admitted checks c against a server that would answer with the given error.
func admitted(ls *Logins, c Credentials, scope string, answer error) bool {
	v, err := ls.Check(c, Scope{Text: scope, Table: Table{"logs", scope[:1]}}, time.Minute, func(context.Context) (Profile, error) { return Profile{Database: "logs"}, answer })
	return err == nil && v.Database == "logs"
}

func TestAYesLastsUntilTheServerSaysOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		ls := open(t, dir)
		expect := func(want bool, c Credentials, scope string, answer error, when string) {
			t.Helper()
			if admitted(ls, c, scope, answer) != want {
				t.Errorf("%s: admitted is not %v", when, want)
			}
		}
		expect(false, ann, "t", ErrNoAnswer, "never checked")
		expect(true, ann, "t", nil, "first check")
		expect(true, ann, "u", nil, "first check")
		expect(true, ann, "t", errDenied, "within the ttl")
		time.Sleep(time.Hour)
		expect(true, ann, "t", ErrNoAnswer, "expired in an outage")

		ls = open(t, dir)
		expect(false, Credentials{User: "ann", Password: "guess"}, "t", ErrNoAnswer, "wrong password after a restart")
		expect(true, ann, "t", ErrNoAnswer, "after a restart")
		expect(false, ann, "v", ErrNoAnswer, "another table")
		time.Sleep(time.Hour)
		expect(false, ann, "t", errDenied, "grant revoked")

		ls = open(t, dir)
		expect(false, ann, "t", ErrNoAnswer, "outage after the grant was revoked")
		expect(true, ann, "u", ErrNoAnswer, "the other grant")

		ls = open(t, dir)
		expect(false, ann, "t", ErrWrongCredentials, "password changed")
		ls = open(t, dir)
		expect(false, ann, "u", ErrNoAnswer, "outage after the password changed")

		expect(true, ann, "t", nil, "restored")
		time.Sleep(maxIdle + time.Hour)
		expect(false, ann, "t", ErrNoAnswer, "unused for too long")
	})
}

func TestALoginKeepsItsNameAndHidesItsPassword(t *testing.T) {
	dir := t.TempDir()
	name := open(t, dir).Confirm(ann)
	if ls := open(t, dir); ls.Confirm(ann) != name || open(t, dir).Recall(ann) != name {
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
		if ls := open(t, dir); !admitted(ls, ann, "t", nil) || !admitted(ls, bob, "t", nil) {
			t.Fatal("not admitted")
		}
		ls := open(t, dir)
		before := ls.hasher.unproven.Tokens()
		for n := range 500 {
			admitted(ls, Credentials{User: "ann", Password: strconv.Itoa(n)}, "t", ErrNoAnswer)
			admitted(ls, Credentials{User: strconv.Itoa(n), Password: "x"}, "t", ErrWrongCredentials)
		}
		if hashes := before - ls.hasher.unproven.Tokens(); hashes != 4 {
			t.Errorf("1,000 guesses cost %v hashes", hashes)
		}
		if !admitted(ls, bob, "t", ErrNoAnswer) {
			t.Error("guesses at one user locked another out")
		}
		if !admitted(ls, ann, "t", nil) {
			t.Error("guesses locked out a user whom the server admits")
		}
	})
}

func TestOneUsersPasswordsAreBounded(t *testing.T) {
	dir := t.TempDir()
	ls := open(t, dir)
	name := ls.Confirm(ann)
	for n := range 100 {
		ls.Confirm(Credentials{User: "open", Password: strconv.Itoa(n)})
	}
	if files, _ := os.ReadDir(dir); len(ls.all) != 1+maxPerUser || len(files) > len(ls.all) || ls.Recall(ann) != name {
		t.Errorf("%d logins in %d files", len(ls.all), len(files))
	}
}

func TestARefusalEndsTheApprovalsOfAllOfAUsersPasswords(t *testing.T) {
	dir := t.TempDir()
	second, bob := Credentials{User: "ann", Password: "second"}, Credentials{User: "bob", Password: "staple"}
	ls := open(t, dir)
	for _, c := range []Credentials{ann, second, bob} {
		if !admitted(ls, c, "t, all columns", nil) || !admitted(ls, c, "u", nil) {
			t.Fatal("not admitted")
		}
	}
	open(t, dir).CancelTable("ann", Table{Name: "t"})
	ls = open(t, dir)
	for _, c := range []Credentials{ann, second, bob} {
		if admitted(ls, c, "t, all columns", ErrNoAnswer) != (c == bob) || !admitted(ls, c, "u", ErrNoAnswer) {
			t.Errorf("%v has the wrong approvals", c)
		}
	}
}

func TestAYesThatIsOlderThanARefusalIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ls, table := open(t, t.TempDir()), Table{"logs", "t"}
		admitted(ls, ann, "t", nil)
		_, _ = ls.Check(ann, Scope{Text: "t, slowly", Table: table}, time.Minute, func(context.Context) (Profile, error) {
			time.Sleep(time.Second)
			ls.CancelTable("ann", table)
			return Profile{Database: "logs"}, nil
		})
		if admitted(ls, ann, "t, slowly", ErrNoAnswer) {
			t.Error("it admits in an outage")
		}
	})
}
