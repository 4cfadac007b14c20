package format

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// options are the parse settings that are implemented, and the limits of those that are not.
type options struct {
	skipUnknown     bool
	nullAsDefault   bool
	omittedDefaults bool // an omitted field takes the column's DEFAULT, not the type's zero
	anyCase         bool // names in the data match columns in any letter case
	useNames        bool
	useTypes        bool
	importNested    bool
	times           timeSyntax
	castTimes       timeSyntax // for a string that is cast, not parsed as a column's value
	preciseFloats   bool
	anyBoolWord     bool // in a Variant, "yes" and "1" are of type Bool too

	boolsAsNumbers   bool
	boolsAsStrings   bool
	numbersAsStrings bool
	objectsAsStrings bool
	arraysAsStrings  bool
	mixedArrays      bool // in a Dynamic, [1,"a"] is an Array(Dynamic)
	stopsWhenFull    bool // once a row has every column, its other keys are not looked at

	delimiter      byte
	singleQuotes   bool
	nullText       string
	detectHeader   bool
	emptyAsDefault bool
	variableWidth  bool
	skipTrailing   bool
	skipLines      int
	crlf           bool

	jsonAsString bool // RowBinary holds a JSON value as its text
	convertTypes bool // Native may hold other types than the table's

	sessionZone  string // set if it is not the server's
	rules        objectRules
	oddInference bool // the server will not infer the usual types from the text of a JSON column
	slack        int  // see Schema.slack

	// Each of these names a setting that is not implemented, and matters only where its field says.
	onEvent    [eventCount]string
	distrusted []distrust
	triggers   []trigger
}

// event is something that reading a body may come across.
type event uint8

const (
	noEvent      event = iota
	onRefusal          // data that would be refused
	onLoss             // a value that does not fit its column
	onOmission         // a row that lacks a column
	onExpression       // a value of Values that is cast
	eventCount
)

// distrust leaves the values of columns that hold any of the kinds to the server.
type distrust struct {
	setting string
	kinds   kindSet
}

// trigger leaves a body that holds the text to the server.
type trigger struct {
	setting string
	text    []byte
}

func unsureOfSetting(name string) error { return unsure(ReasonSetting, "setting "+name) }

// met returns an error if a setting that is not implemented bears on the event.
func (o *options) met(e event) error {
	if o.onEvent[e] == "" {
		return nil
	}
	return unsureOfSetting(o.onEvent[e])
}

// checkWindow looks for the triggers. Windows overlap by more than a trigger's length.
func (o *options) checkWindow(window []byte) error {
	for _, t := range o.triggers {
		if bytes.Contains(window, t.text) {
			return unsureOfSetting(t.setting)
		}
	}
	return nil
}

// checkOutcome returns the error that a whole body ends with.
func (o *options) checkOutcome(result Result, err error) error {
	switch {
	case err == nil && result.Rows == 0:
		return o.met(onOmission) // a header alone can lack a column
	case err == nil && result.Lossy:
		return o.met(onLoss)
	case err != nil && o.onEvent[onRefusal] != "" && errors.As(err, new(*Error)):
		return o.met(onRefusal)
	}
	return err
}

// profileValues returns the value of each setting for a request that brings none.
func profileValues(profile map[string]string) map[string]string {
	values := map[string]string{}
	for name, s := range settings {
		values[name] = s.standard
	}
	if _, complete := profile[timesSetting]; complete {
		maps.Copy(values, withoutSetting)
	}
	maps.Copy(values, profile)
	return values
}

func rulesOf(profile map[string]string) objectRules {
	values := profileValues(profile)
	return objectRules{
		times: timeSyntaxes[values[timesSetting]], nullAsDefault: canonical(values[nullsSetting]) == "1",
		needsTypes: canonical(values[incompleteSetting]) != "1",
	}
}

func (s *Schema) resolveOptions(syntax syntax, request map[string]string) (options, error) {
	o := options{rules: s.rules, slack: s.slack()}
	values := profileValues(s.profile)
	for _, name := range slices.Sorted(maps.Keys(request)) {
		if value := request[name]; canonical(value) != canonical(values[name]) {
			if err := o.depart(name, value, s); err != nil {
				return o, err
			}
			values[name] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		rule, _ := findSetting(name)
		value := values[name]
		isStandard := rule.isStandard(value)
		o.oddInference = o.oddInference || rule.infers && !isStandard
		switch {
		case rule.families&syntax.family == 0:
		case rule.apply != nil && rule.apply(&o, value):
		case isStandard, rule.needs != nil && !rule.needs(s, syntax):
		case !o.confine(name, value, rule):
			return o, unsureOfSetting(name)
		}
	}
	return o, nil
}

// depart notes a setting in which the request differs from the profile. That matters by itself where
// the server does part of the work at delivery, under the profile alone.
func (o *options) depart(name, value string, s *Schema) error {
	switch rule, _ := findSetting(name); {
	case name == "compatibility": // the profile's own level already shows in its other settings
		return unsureOfSetting(name)
	case name == zoneSetting && loadZone(value) == nil:
		return unsureOfSetting(name)
	case name == zoneSetting && value != s.zoneName:
		o.sessionZone = value
	case name == timesSetting, name == overflowSetting:
		o.rules.noTimes = true
	case name == nullsSetting:
		o.rules.noNulls = true
	case rule.infers || rule.steersObjects:
		o.distrusted = append(o.distrusted, distrust{name, kindsOf(chtype.JSON)})
	}
	return nil
}

// confine records where a value that is not implemented can matter, if that is known.
func (o *options) confine(name, value string, rule setting) bool {
	if isDigits([]byte(rule.standard)) && strings.Trim(canonical(value), "0123456789.") != "" || value == "" && rule.standard != "" {
		return false // for the server to refuse
	}
	kinds := rule.kinds
	if rule.event != noEvent {
		o.onEvent[rule.event] = name
	}
	if rule.event == onRefusal || rule.event == onExpression {
		o.onEvent[onRefusal] = name
		kinds |= kindsOf(chtype.Variant) // which chooses a type by the refusals of the others
	}
	if kinds != 0 {
		o.distrusted = append(o.distrusted, distrust{name, kinds})
	}
	for _, text := range rule.texts {
		o.triggers = append(o.triggers, trigger{name, []byte(text)})
	}
	return kinds != 0 || rule.event != noEvent || rule.texts != nil
}

// canonical spells a boolean as 0 or 1.
func canonical(value string) string {
	switch {
	case strings.EqualFold(value, "true"):
		return "1"
	case strings.EqualFold(value, "false"):
		return "0"
	}
	return value
}
