//go:build citools

package ui

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// browser is one tab of a headless Chromium. It speaks the few DevTools calls that we need itself:
// the client libraries generate the whole protocol, which CI would have to compile twice.
type browser struct {
	t       *testing.T
	calls   *os.File
	pipe    *os.File
	replies *bufio.Reader
	session string
	lastID  int
	// problems are uncaught exceptions and breaches of the page's policy.
	problems []string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openBrowser(t *testing.T) *browser {
	t.Helper()
	chrome, _ := exec.LookPath("google-chrome")
	chromium, _ := exec.LookPath("chromium")
	profile, err := os.MkdirTemp("", "chromium-")
	check(t, err)
	cmd := exec.Command(cmp.Or(os.Getenv("CHROMIUM"), chrome, chromium, "chromium"), "--headless", "--remote-debugging-pipe",
		"--user-data-dir="+profile, "--no-first-run", "--disable-gpu", "--disable-quic", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it will not start as root otherwise
	}
	theirCalls, calls, err := os.Pipe()
	check(t, err)
	replies, theirReplies, err := os.Pipe()
	check(t, err)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirCalls, theirReplies}, &syscall.SysProcAttr{Setpgid: true}
	check(t, cmd.Start())
	theirCalls.Close()
	theirReplies.Close()

	b := &browser{t: t, calls: calls, pipe: replies, replies: bufio.NewReader(replies)}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its own group, with its helpers
		_ = cmd.Wait()
		_ = os.RemoveAll(profile)
		for _, problem := range b.problems {
			t.Errorf("the browser reported %s", problem)
		}
	})
	target := b.call("Target.createTarget", `{"url": "about:blank"}`).TargetID
	b.session = b.call("Target.attachToTarget", `{"targetId": %q, "flatten": true}`, target).SessionID
	b.call("Runtime.enable", `{}`)
	b.call("Log.enable", `{}`)
	return b
}

// result holds the fields that we read of any call's result.
type result struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value json.RawMessage }
	ExceptionDetails    json.RawMessage
}

func (b *browser) call(method, params string, args ...any) result {
	b.t.Helper()
	b.lastID++
	_, err := fmt.Fprintf(b.calls, `{"id": %d, "sessionId": %q, "method": %q, "params": %s}`+"\x00", b.lastID, b.session, method, fmt.Sprintf(params, args...))
	check(b.t, cmp.Or(err, b.pipe.SetReadDeadline(time.Now().Add(90*time.Second))))
	for {
		text, err := b.replies.ReadString(0)
		check(b.t, err)
		var message struct {
			ID     int
			Method string
			Result result
			Error  json.RawMessage
		}
		check(b.t, json.Unmarshal([]byte(text[:len(text)-1]), &message))
		switch {
		case message.Method == "Runtime.exceptionThrown", message.Method == "Log.entryAdded" && strings.Contains(text, `"source":"security"`):
			b.problems = append(b.problems, text)
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case message.ID == b.lastID:
			return message.Result
		}
	}
}

// eval returns the expression's value as JSON.
func (b *browser) eval(expression string, args ...any) string {
	b.t.Helper()
	r := b.call("Runtime.evaluate", `{"expression": %q, "returnByValue": true, "awaitPromise": true}`, fmt.Sprintf(expression, args...))
	if r.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, r.ExceptionDetails)
	}
	return string(r.Result.Value)
}

// waitFor returns once the element is visible and shows the text.
func (b *browser) waitFor(selector, text string) {
	b.t.Helper()
	chtest.Eventually(b.t, selector+" shows "+text, func() bool {
		return b.eval(`[...document.querySelectorAll(%q)].some((e) => e.checkVisibility() && e.innerText.includes(%q))`, selector, text) == "true"
	})
}

func (b *browser) click(within, label string) {
	b.t.Helper()
	b.waitFor(within+" button", label)
	b.eval(`[...document.querySelectorAll(%q)].find((e) => e.innerText === %q).click()`, within+" button", label)
}

// doubleClick presses twice where the button is, with time between for the page to change.
func (b *browser) doubleClick(within, label string) {
	b.t.Helper()
	b.waitFor(within+" button", label)
	var at struct{ X, Y float64 }
	check(b.t, json.Unmarshal([]byte(b.eval(`{ const e = [...document.querySelectorAll(%q)].find((e) => e.innerText === %q);
		e.scrollIntoView({block: 'center'}); const {x, y} = e.getBoundingClientRect(); ({x: x + 20, y: y + 10}) }`, within+" button", label)), &at))
	for count := 1; count <= 2; count++ {
		for _, kind := range []string{"mouseMoved", "mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", `{"type": %q, "x": %f, "y": %f, "button": "left", "clickCount": %d}`, kind, at.X, at.Y, count)
		}
		time.Sleep(300 * time.Millisecond)
	}
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", `{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": %v}`, width, height, width < 600)
}

var screenshots = flag.String("screenshots", "", "a directory for pictures of the page")

// screenshot is for a person to look at.
func (b *browser) screenshot(name string) {
	if *screenshots != "" {
		check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), b.call("Page.captureScreenshot", `{}`).Data, 0o600))
	}
}

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.eval(`{ const e = document.querySelector(%q); e.value = %q; e.dispatchEvent(new Event('input')); }`, selector, text)
}
