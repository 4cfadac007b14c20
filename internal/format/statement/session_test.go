package statement

import (
	"reflect"
	"testing"
)

func TestSessionChanges(t *testing.T) {
	unclear := SessionChange{Unclear: true}
	for text, want := range map[string]SessionChange{
		"SELECT 1":                           {},
		"use `a b`;":                         {Database: "a b"},
		"USE DATABASE a":                     {Database: "a"},
		"USE database":                       {Database: "database"},
		"USE a b":                            unclear,
		"SET a = 'x', b, c = DEFAULT, d=-1":  {Settings: map[string]string{"a": "x", "b": "1", "d": "-1"}, Defaults: []string{"c"}},
		"SET param_p = 'v'":                  {Settings: map[string]string{"param_p": "v"}},
		"SET param_p = [1]":                  unclear,
		"SET param_p = true":                 unclear,
		"SET a = {'k': 'v'}":                 unclear,
		"SET TIME ZONE 'UTC'":                {Settings: map[string]string{"session_timezone": "UTC"}},
		"SET ROLE a, b":                      {SetsRoles: true, Roles: []string{"a", "b"}},
		"SET ROLE DEFAULT":                   {SetsRoles: true},
		"SET ROLE ALL EXCEPT a":              unclear,
		"SET DEFAULT ROLE a TO u":            {},
		"EXECUTE AS u":                       unclear,
		"CREATE TABLE t (a Int8)":            {},
		"CREATE TEMPORARY TABLE t (a Int8)":  {Creates: "t"},
		"create or replace temporary view v": {Creates: "v"},
		"DROP TEMPORARY TABLE IF EXISTS t":   {Drops: "t"},
		"DROP TABLE db.t":                    {},
		"BEGIN TRANSACTION":                  {Begins: true},
		"ROLLBACK":                           {Ends: true},
	} {
		if got := SessionChangeOf([]byte(text), nil); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}
