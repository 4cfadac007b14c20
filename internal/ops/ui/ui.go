// Package ui serves the operator's page. The page is static and holds nothing secret: its script
// calls the /v1 routes with the credentials that the operator gives it. It loads nothing from
// outside, and the browser is told to refuse any string as markup, so rows and messages stay text.
//
// The handler is safe for concurrent use.
package ui

import (
	"embed"
	"net/http"
	"strings"
)

//go:embed static
var files embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at /ui/, whether or not that prefix has been stripped.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ui" {
			// Relative, like every link in the page, so that it works under a reverse proxy's prefix.
			w.Header().Set("Location", "ui/")
			w.WriteHeader(http.StatusMovedPermanently)
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-cache")
		name := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/ui/"), "/")
		if name == "" {
			name = "index.html"
		}
		http.ServeFileFS(w, r, files, "static/"+name)
	})
}
