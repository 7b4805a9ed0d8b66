package httpserver

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestGuard(t *testing.T) {
	for _, c := range []struct {
		key, method, host, path, header string
		want                            int
	}{
		{want: 200},
		{host: "LocalHost:8080", header: "Origin: http://LocalHost:8080", want: 200},
		{host: "[::1]:8080", want: 200},
		{method: "GET", header: "Sec-Fetch-Site: cross-site", want: 200}, // a link
		{host: "rebound.example:8080", header: "Origin: http://rebound.example:8080", want: 403},
		{host: "127.0.0.1.example", want: 403},
		{header: "Origin: https://other.example", want: 403},
		{header: "Origin: http://127.0.0.1:9999", want: 403},
		{header: "Origin: null", want: 403},
		{header: "Sec-Fetch-Site: same-site", want: 403},
		{method: "GET", header: "Origin: https://other.example", want: 403},
		{method: "OPTIONS", header: "Origin: https://other.example", want: 403},
		{key: "k", want: 401},
		{key: "k", header: "Authorization: Bearer kk", want: 401},
		{key: "k", host: "gimbal.example", header: "Authorization: bearer  k", want: 200},
		{key: "k", header: "Authorization: Basic dTpr", want: 200},
		{key: "k", method: "GET", path: "/healthz", want: 200},
	} {
		request := httptest.NewRequestWithContext(t.Context(), cmp.Or(c.method, "POST"), cmp.Or(c.path, "/v1/chat/completions"), nil)
		request.Host = cmp.Or(c.host, "127.0.0.1:8080")
		if name, value, ok := strings.Cut(c.header, ": "); ok {
			request.Header.Set(name, value)
		}
		response := httptest.NewRecorder()
		guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), c.key).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%+v gave %d", c, response.Code)
		}
	}
}

func TestOnlyLoopbackNeedsNoKey(t *testing.T) {
	for _, address := range []string{"0", ":0", " http://localhost:0/"} {
		server, err := Listen(address, "")
		if err != nil {
			t.Fatal(err)
		}
		if server.Close(); !namesLoopback(server.listener.Addr().String()) {
			t.Errorf("%q listens on %s", address, server.listener.Addr())
		}
	}
	for _, address := range []string{"0.0.0.0:0", "[::]:0"} {
		if _, err := Listen(address, " "); err == nil || !strings.Contains(err.Error(), "--api-key") {
			t.Errorf("%s gave %v", address, err)
		}
	}
}
