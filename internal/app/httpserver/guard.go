package httpserver

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// guard keeps out web pages of other sites and, if key is not empty, everyone who lacks it.
// A browser asks for the key as a password. /healthz needs none. A GET must change nothing.
func guard(next http.Handler, key string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("X-Frame-Options", "DENY")
		switch {
		case key == "" && !namesLoopback(r.Host): // A page that rebinds its own name to this address has no key.
			Refuse(w, r, NewError(http.StatusForbidden, "host_not_allowed", "",
				"the Host header does not name this machine: use localhost or 127.0.0.1, or set an API key to allow other names"))
		case crossOrigin(r):
			Refuse(w, r, NewError(http.StatusForbidden, "origin_not_allowed", "", "web pages from other origins may not use this server"))
		case key != "" && r.URL.Path != "/healthz" && !hasKey(r, key):
			w.Header().Set("WWW-Authenticate", `Basic realm="Gimbal: any name, and the API key as the password"`)
			Refuse(w, r, NewError(http.StatusUnauthorized, "invalid_api_key", "",
				"the API key is missing or wrong: send the server's key as `Authorization: Bearer KEY` or `X-Api-Key: KEY`"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func namesLoopback(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	return name == "localhost" || net.ParseIP(name).IsLoopback()
}

// crossOrigin lets through links from other sites, which are GETs without an Origin.
func crossOrigin(r *http.Request) bool {
	asked := *r
	if r.Header.Get("Origin") != "" {
		asked.Method = http.MethodPost // Check passes every GET.
	}
	return new(http.CrossOriginProtection).Check(&asked) != nil
}

func hasKey(r *http.Request, key string) bool {
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = token
	}
	return isKey(given, key) || isKey(r.Header.Get("X-Api-Key"), key)
}

func isKey(given, key string) bool {
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(key))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
