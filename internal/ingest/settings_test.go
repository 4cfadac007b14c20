package ingest

import "testing"

func TestOnlyKnownSafeSettingsRunWithTheProxysRights(t *testing.T) {
	for _, c := range []struct {
		name, value       string
		forUser, producer bool
	}{
		{"format_csv_delimiter", "'", true, true},
		{"input_format_a_switch_of_the_future", "1", true, true},
		{"compatibility", "22.3", true, true},
		{"compile_expressions", "0", true, false},
		{"format_schema_source", "query", false, false},
		{"input_format_record_errors_file_path", "1", false, false},
		{"input_format_a_text_of_the_future", "SELECT 1", false, false},
		{"additional_table_filters", "{'t':'1'}", false, false},
		{"allow_introspection_functions", "1", false, false},
		{"allow_get_client_http_header", "1", false, false},
		{"engine_file_truncate_on_insert", "1", false, false},
		{"apply_deleted_mask", "0", false, false},
		{"a_setting_of_the_future", "1", false, false},
	} {
		s := sortSettings(map[string]string{c.name: c.value}, "CSV")
		passes := func(kind callerKind) bool { return s.direct == "" && s.unsafeFor(kind) == "" }
		if isIgnored(c.name) || passes(user) != c.forUser || passes(producer) != c.producer || !passes(account) {
			t.Errorf("%s=%s: ignored %t, passed on for a user %t, for a producer %t", c.name, c.value, isIgnored(c.name), passes(user), passes(producer))
		}
	}
}
