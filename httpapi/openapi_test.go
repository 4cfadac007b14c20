package httpapi

import (
	"maps"
	"net/http"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"go.yaml.in/yaml/v3"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

type apiSchema struct {
	Ref        string `yaml:"$ref"`
	Type       string
	Items      *apiSchema
	AllOf      []apiSchema `yaml:"allOf"`
	Required   []string
	Properties map[string]apiSchema
}

type apiParameter struct {
	Ref      string `yaml:"$ref"`
	Name, In string
}

type apiOperation struct {
	Parameters []apiParameter
	Responses  map[string]struct {
		Content map[string]struct{ Schema apiSchema }
	}
}

type apiFile struct {
	Paths      map[string]map[string]apiOperation
	Components struct {
		Parameters map[string]apiParameter
		Schemas    map[string]apiSchema
	}

	operations map[string]apiOperation
	compared   map[string]bool
}

func readAPI(t *testing.T) *apiFile {
	text, err := os.ReadFile("../docs/openapi.yaml")
	api := &apiFile{operations: map[string]apiOperation{}, compared: map[string]bool{}}
	if err == nil {
		err = yaml.Unmarshal(text, api)
	}
	if err != nil {
		t.Fatal(err)
	}
	for route, methods := range api.Paths {
		for method, operation := range methods {
			api.operations[strings.ToUpper(method)+" "+route] = operation
		}
	}
	return api
}

func sameNames(t *testing.T, what string, described, actual []string) {
	t.Helper()
	described, actual = slices.Sorted(slices.Values(described)), slices.Sorted(slices.Values(actual))
	if !slices.Equal(described, actual) {
		t.Errorf("%s:\nthe file has %q\nthe code has %q", what, described, actual)
	}
}

func TestTheOpenAPIFileHasTheRoutersRoutesAndParameters(t *testing.T) {
	api, routes := readAPI(t), []string{}
	err := chi.Walk((&Server{metrics: metrics.New()}).newRouter(), func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if strings.HasPrefix(route, "/v1/") {
			routes = append(routes, method+" "+route)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	sameNames(t, "routes", slices.Collect(maps.Keys(api.operations)), routes)

	queries := map[string][]string{
		"POST /v1/insert/{table}": insertParams, "POST /v1/stream/{table}": streamParams, "GET /v1/stream/{table}": positionParams,
	}
	for route, operation := range api.operations {
		names := map[string][]string{}
		for _, p := range operation.Parameters {
			if p.Ref != "" {
				p = api.Components.Parameters[path.Base(p.Ref)]
			}
			names[p.In] = append(names[p.In], p.Name)
		}
		sameNames(t, route+": unresolved parameters", names[""], nil)
		var inPath []string
		for _, match := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(route, -1) {
			inPath = append(inPath, match[1])
		}
		sameNames(t, route+": path parameters", names["path"], inPath)
		if known, closed := queries[route]; closed {
			sameNames(t, route+": parameters", names["query"], known)
		}
	}
}

func TestTheOpenAPIFileHasEveryFieldOfEveryReply(t *testing.T) {
	api := readAPI(t)
	nothing, moved := reflect.TypeFor[struct{}](), reflect.TypeFor[report.Moved]()
	replies := map[string]reflect.Type{
		"POST /v1/insert/{table}":           reflect.TypeFor[report.Ack](),
		"POST /v1/stream/{table}":           reflect.TypeFor[report.Progress](),
		"GET /v1/stream/{table}":            reflect.TypeFor[report.Progress](),
		"GET /v1/status":                    reflect.TypeFor[report.Status](),
		"GET /v1/shipments":                 reflect.TypeFor[report.Shipments](),
		"POST /v1/flush":                    nothing,
		"POST /v1/tables/{table}/pause":     nothing,
		"POST /v1/tables/{table}/resume":    nothing,
		"POST /v1/tables/{table}/set-aside": moved,
		"POST /v1/tables/{table}/resend":    moved,
		"GET /v1/quarantine":                reflect.TypeFor[report.Quarantine](),
		"GET /v1/quarantine/{id}":           reflect.TypeFor[report.EntryDetail](),
		"DELETE /v1/quarantine/{id}":        moved,
		"POST /v1/quarantine/{id}/replay":   moved,
		"GET /v1/quarantine/{id}/export":    nil,
	}
	sameNames(t, "replies", slices.Collect(maps.Keys(api.operations)), slices.Collect(maps.Keys(replies)))
	for route, reply := range replies {
		content := api.operations[route].Responses["200"].Content
		if len(content) != 1 {
			t.Errorf("%s has %d kinds of 200", route, len(content))
		}
		for _, media := range content {
			if reply != nil {
				api.compare(t, route, media.Schema, reply)
			}
		}
	}
	api.compare(t, "failures", apiSchema{Ref: "Failure"}, reflect.TypeFor[report.Failure]())
	sameNames(t, "schemas", slices.Collect(maps.Keys(api.Components.Schemas)), slices.Collect(maps.Keys(api.compared)))
}

func (api *apiFile) compare(t *testing.T, where string, schema apiSchema, actual reflect.Type) {
	if schema.Ref != "" {
		where = path.Base(schema.Ref)
		schema, api.compared[where] = api.Components.Schemas[where], true
	}
	kind := map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer",
		reflect.Float64: "number", reflect.Slice: "array", reflect.Struct: "object",
	}[actual.Kind()]
	if actual == reflect.TypeFor[time.Time]() {
		kind = "string"
	}
	switch {
	case schema.Type != kind || kind == "array" && schema.Items == nil:
		t.Errorf("%s is described as %q, and is a %s", where, schema.Type, actual)
	case kind == "array":
		api.compare(t, where+"[]", *schema.Items, actual.Elem())
	case kind == "object":
		var all, always []string
		for field := range actual.Fields() {
			name, option, _ := strings.Cut(field.Tag.Get("json"), ",")
			switch {
			case field.Anonymous && len(schema.AllOf) == 1:
				api.compare(t, where, schema.AllOf[0], field.Type)
				continue
			case option == "":
				always = append(always, name)
			}
			all = append(all, name)
			api.compare(t, where+"."+name, schema.Properties[name], field.Type)
		}
		sameNames(t, where+": fields", slices.Collect(maps.Keys(schema.Properties)), all)
		sameNames(t, where+": required fields", schema.Required, always)
	}
}
