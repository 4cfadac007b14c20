package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// Only a comma before a scheme separates endpoints, since a password may hold one.
var nextURL = regexp.MustCompile(`\s*,\s*(\w+://)`)

// SplitURLs takes apart a list with commas between its URLs.
func SplitURLs(list string) []string {
	return strings.Split(nextURL.ReplaceAllString(strings.TrimSpace(list), "\n$1"), "\n")
}

// No error here quotes the URL: in one that does not parse, the password could be any part.
var errURL = errors.New("want http://host:port or https://host:port, several separated by commas; " +
	"percent-encode a password inside it, or use clickhouse.password")

// splitURL moves the credentials and database of clickhouse.url into their own keys, so that the
// URL can be logged, shown and stored.
func (l layer) splitURL() error {
	value, ok := l.get("clickhouse", "url")
	if !ok {
		return nil
	}
	list, _ := value.(string)
	var endpoints []string
	for _, text := range SplitURLs(list) {
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
			u.Fragment != "" || strings.Contains(u.Path, "@") || strings.Contains(u.Host+u.Path, ",") {
			return errURL
		}
		if err := l.takeAccount(u); err != nil {
			return err
		}
		endpoints = append(endpoints, u.Scheme+"://"+u.Host+strings.TrimRight(u.EscapedPath(), "/"))
	}
	l.put("clickhouse", "url", strings.Join(endpoints, ","))
	return nil
}

func (l layer) takeAccount(u *url.URL) error {
	given, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errURL
	}
	password, _ := u.User.Password()
	given.Add("user", u.User.Username())
	given.Add("password", password)
	for key, values := range given {
		if key != "user" && key != "password" && key != "database" {
			return errors.New("its only parameters can be user, password and database; insert settings go under [[tables]]")
		}
		for _, value := range values {
			if earlier, _ := l.get("clickhouse", key); value != "" && l.has("clickhouse", key) && earlier != value {
				return fmt.Errorf("its %s differs from clickhouse.%s or from another endpoint's", key, key)
			}
			l.put("clickhouse", key, value)
		}
	}
	return nil
}
