//go:build citools

package ui

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// markup is a table's name, a row and, through them, part of a server's message.
const markup = "<img src=x onerror=alert(1)>"

func TestAnOperatorsNight(t *testing.T) {
	db := chtest.NewDatabase(t)
	table := db.Create("`"+markup+"`", "id UInt64, s String, CONSTRAINT small CHECK length(s) < 10")
	link := chtest.NewLink(t, db.URL)
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: link.URL, Config: "shipping.interval = '50ms'", Env: []string{
		"CHPROXY_WAL_CLICKHOUSE_USER=" + chtest.Writer.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD=" + chtest.Writer.Password,
	}})
	proxy.Account = chtest.Writer
	insert := func(rows string) { proxy.Insert(table, "TSV", rows).MustOK(t) }
	insert("1\ta\n")

	page := openBrowser(t)
	page.call("Page.navigate", `{"url": %q}`, proxy.URL+"/ui")
	signIn := func(password string) {
		page.waitFor("#sign-in", "Sign in")
		page.fill("[name=user]", chtest.Writer.User)
		page.fill("[name=secret]", password)
		page.click("#sign-in", "Sign in")
	}
	signIn("wrong")
	page.waitFor("#sign-in-error", "Wrong user, password or token")
	proxy.Stop()
	signIn(chtest.Writer.Password)
	page.waitFor("#verdict", "cannot be reached")
	proxy.Start()
	insert("0\tz\n")
	page.waitFor("#verdict", "Healthy")
	page.waitFor("#tables", markup)
	page.click("#shipments", "Parts")
	page.waitFor("dialog", "query_id")
	page.click("dialog", "Close")

	link.Down()
	insert("2\tb\n3\tc\n")
	page.waitFor("#verdict", "Waiting")
	page.waitFor("#endpoints", "ClickHouse down")
	page.waitFor(".figure.waiting .scale", "peak 2")
	page.waitFor(".figure.waiting .scale", "s ago")
	page.waitFor(".figure.waiting strong", "2")
	link.Up()
	page.click("#verdict", "Flush now")
	page.waitFor("#verdict", "Healthy")

	page.click("#tables", "Pause")
	page.waitFor("#tables", "paused")
	insert("4\t" + markup + "\n")
	insert("5\ttoo long to keep\n")
	page.click("#tables", "Resume")
	page.waitFor("#verdict", "Needs attention")
	page.waitFor("#quarantine tr:nth-child(2)", "Constraint `small`")
	page.click("#tables", "Details")
	page.waitFor("dialog", "469 VIOLATED_CONSTRAINT")
	page.click("dialog", "Close")
	page.click("#quarantine tr:nth-child(2)", "Inspect")
	page.click("dialog", "Drop…")
	page.waitFor("dialog", "Drop 1 row of "+db.Name+"."+markup+" for good")
	page.click("dialog", "Drop")
	page.waitFor("#toast", "1 row dropped")

	page.click("#quarantine", "Inspect")
	page.waitFor("dialog", `"s":"`+markup)
	if images := page.eval(`document.images.length`); images != "1" {
		t.Errorf("text became markup: the page has %s images, not just its icon", images)
	}
	db.SQL("ALTER TABLE " + table + " DROP CONSTRAINT small")
	page.click("dialog", "Replay")
	page.waitFor("#quarantine", "Nothing is in quarantine")
	proxy.Flush()
	if got := db.SQL("SELECT arraySort(groupArray(id)) FROM " + table); got != "[0,1,2,3,4]" {
		t.Errorf("the table holds %s", got)
	}

	background := func(scheme string) string {
		page.call("Emulation.setEmulatedMedia", `{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, scheme)
		return page.eval(`getComputedStyle(document.body).backgroundColor`)
	}
	if light := background("light"); light == background("dark") {
		t.Errorf("light and dark are both %s", light)
	}
	proxy.Kill()
	page.waitFor("#verdict", "does not answer")
}

// Without a password the browser has every right, so only the request's origin can stop it.
func TestAnotherSiteCannotAct(t *testing.T) {
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: "http://" + chtest.FreeAddress(t),
		Env: []string{"CHPROXY_WAL_CLICKHOUSE_USER=", "CHPROXY_WAL_CLICKHOUSE_PASSWORD="}})
	proxy.Account = chtest.Account{User: "default"}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("<p>another site"))
	}))
	defer site.Close()

	page := openBrowser(t)
	for _, from := range []struct {
		url, text string
		acts      bool
	}{{site.URL, "another site", false}, {proxy.URL + "/ui/", "chproxy-wal", true}} {
		page.call("Page.navigate", `{"url": %q}`, from.url)
		page.waitFor("body", from.text)
		page.eval(`fetch(%q, {method: 'POST', mode: 'no-cors'})`, proxy.URL+"/v1/tables/db.t/pause")
		if paused := proxy.Table("db.t").Paused; paused != from.acts {
			t.Errorf("after a request from %s, paused is %v", from.url, paused)
		}
	}
}
