// Package httpserver listens for, limits and guards every HTTP request to a peernode.
package httpserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 2048
	maxKeptAlive   = 512 // With more connections than this, each ends with its reply, so that idle ones keep no one out.
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute // to send a whole request; an answer may take any time
	stallTimeout   = time.Minute // for a caller that has stopped reading
	idleTimeout    = 2 * time.Minute
	shutdownGrace  = 5 * time.Second
)

// A Server is an HTTP server that only its user can use. See guard.
type Server struct {
	listener    net.Listener
	key, scheme string
}

// Listen takes an address: HOST:PORT, or PORT or :PORT for loopback. Any but loopback needs a key.
func Listen(address, key string) (*Server, error) {
	address, key = strings.TrimSpace(address), strings.TrimSpace(key)
	if address = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(address, "http://"), "https://"), "/"); !strings.Contains(address, ":") {
		address = ":" + address
	}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http is not an address such as 127.0.0.1:8080: %w", err)
	}
	if key == "" && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("other machines could use %s: set a key with GIMBAL_API_KEY or --api-key, or listen on 127.0.0.1", address)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --http", err)
	}
	return &Server{listener: netutil.LimitListener(impatientListener{listener}, maxConnections), key: key, scheme: "http"}, nil
}

// UseTLS has the server speak only TLS, with a certificate chain and its private key from PEM files.
// It offers only HTTP/1.1, since the limits count connections.
func (s *Server) UseTLS(certificateFile, keyFile string) error {
	certificate, err := tls.LoadX509KeyPair(certificateFile, keyFile)
	if err != nil {
		return fmt.Errorf("%w; --tls-cert takes a certificate chain in a PEM file, and --tls-key its private key, with no password", err)
	}
	s.listener, s.scheme = tls.NewListener(s.listener, &tls.Config{Certificates: []tls.Certificate{certificate}}), "https"
	return nil
}

type logKey struct{}

// Log returns the log of the Server that took a request.
func Log(r *http.Request) *slog.Logger { return r.Context().Value(logKey{}).(*slog.Logger) }

// URL is where this machine reaches the server, without a final slash.
func (s *Server) URL() string {
	host, port, _ := net.SplitHostPort(s.listener.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	return s.scheme + "://" + net.JoinHostPort(host, port)
}

// Serve serves until ctx ends. Requests in progress then have a few seconds to finish.
func (s *Server) Serve(ctx context.Context, handler http.Handler, log *slog.Logger) error {
	var open atomic.Int64
	handler = guard(limitBodies(handler), s.key)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if open.Load() > maxKeptAlive {
				w.Header().Set("Connection", "close")
			}
			handler.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return context.WithValue(context.Background(), logKey{}, log) },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
			case http.StateClosed:
				open.Add(-1)
			default:
			}
		},
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, IdleTimeout: idleTimeout,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends whatever is left.
	return server.Close()
}

// Close frees the address. It is harmless after Serve.
func (s *Server) Close() { _ = s.listener.Close() }

// impatientListener limits each write, since http.Server's WriteTimeout would limit a whole stream.
type impatientListener struct{ net.Listener }

func (l impatientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
