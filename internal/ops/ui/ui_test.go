package ui

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func TestThePageIsServedUnderItsPolicy(t *testing.T) {
	for path, want := range map[string]struct {
		status int
		kind   string
	}{
		"/ui": {301, ""}, "/ui/": {200, "text/html"}, "/ui/app.js": {200, "text/javascript"}, "/ui/missing": {404, ""}, "/ui/../ui.go": {400, ""},
	} {
		reply := httptest.NewRecorder()
		Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		if reply.Code != want.status || !strings.HasPrefix(reply.Header().Get("Content-Type"), want.kind) {
			t.Errorf("%s: got %d %v", path, reply.Code, reply.Header())
		}
		if reply.Code == http.StatusOK && !strings.HasPrefix(reply.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s has no policy", path)
		}
	}
}

func TestNothingIsLoadedFromOutside(t *testing.T) {
	names, _ := fs.Glob(files, "static/*")
	if len(names) == 0 {
		t.Fatal("no files are embedded")
	}
	for _, name := range names {
		text, _ := files.ReadFile(name)
		for _, address := range regexp.MustCompile(`https?://[^'" ]+`).FindAllString(string(text), -1) {
			if address != "http://www.w3.org/2000/svg" { // a name, never fetched
				t.Errorf("%s refers to %s", name, address)
			}
		}
	}
}
