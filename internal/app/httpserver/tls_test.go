package httpserver

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTLS(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	lender := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer lender.Close()
	der, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(err)
	certificate, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	check(os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600))
	check(os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))

	server, err := Listen("https://127.0.0.1:0", "secret")
	check(err)
	if err := server.UseTLS(key, certificate); err == nil || !strings.Contains(err.Error(), "--tls-cert") {
		t.Errorf("the files the wrong way round gave %v", err)
	}
	check(server.UseTLS(certificate, key))
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, http.NotFoundHandler(), slog.New(slog.DiscardHandler)) }()
	for url, want := range map[string]int{server.URL(): http.StatusNotFound, strings.Replace(server.URL(), "https", "http", 1): http.StatusBadRequest} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		check(err)
		request.Header.Set("X-Api-Key", "secret")
		response, err := lender.Client().Do(request)
		check(err)
		if check(response.Body.Close()); response.StatusCode != want {
			t.Errorf("%s gave %s", url, response.Status)
		}
	}
	stop()
	check(<-served)
}
