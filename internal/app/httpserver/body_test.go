package httpserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keeper reads a body, and calls keep with its size.
func keeper(keep func(size int64)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, err := io.Copy(io.Discard, r.Body)
		if refusal, ok := errors.AsType[*Error](err); ok {
			WriteError(w, refusal)
		} else if err == nil {
			keep(size)
		}
	})
}

type blanks struct{}

func (blanks) Read(p []byte) (int, error) { return len(p), nil }

func TestLargeBodiesShareABudgetAndLeaveRoomForSmallerOnes(t *testing.T) {
	for _, declared := range []int64{MaxBodyBytes, -1} {
		synctest.Test(t, func(t *testing.T) {
			var kept, served, refused atomic.Int64
			handler := limitBodies(keeper(func(size int64) {
				if kept.Add(size) > budgetBytes {
					t.Errorf("%d bytes are kept at once", kept.Load())
				}
				time.Sleep(budgetPatience * 2 / 3)
				kept.Add(-size)
			}))
			var all sync.WaitGroup
			post := func(size, declared int64) {
				all.Go(func() {
					request, response := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", io.LimitReader(blanks{}, size)), httptest.NewRecorder()
					request.ContentLength = declared
					if handler.ServeHTTP(response, request); response.Code == http.StatusOK {
						served.Add(1)
					} else if response.Code == http.StatusTooManyRequests && response.Header().Get("Retry-After") != "" {
						refused.Add(1)
					}
				})
			}
			for range 100 {
				post(MaxBodyBytes, declared)
			}
			synctest.Wait()
			post(1<<20, 1<<20)
			post(freeBytes, -1)
			if synctest.Wait(); kept.Load() != 3*MaxBodyBytes+1<<20+freeBytes {
				t.Errorf("with length %d, %d bytes were let in", declared, kept.Load())
			}
			if all.Wait(); served.Load() != 8 || refused.Load() != 94 {
				t.Errorf("with length %d, %d were served and %d refused", declared, served.Load(), refused.Load())
			}
		})
	}
}

// start returns a function that connects to a server and sends it some bytes.
func start(t *testing.T, handler http.Handler) (send func(string) net.Conn) {
	t.Parallel()
	server, err := Listen("127.0.0.1:0", "")
	must(t, err)
	var serving sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	serving.Go(func() { _ = server.Serve(ctx, handler, slog.New(slog.DiscardHandler)) })
	t.Cleanup(func() { stop(); serving.Wait() })
	return func(request string) net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.listener.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(budgetPatience)))
		_, err = io.WriteString(conn, request)
		must(t, err)
		return conn
	}
}

func posting(length, sent int) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", length, strings.Repeat("a", sent))
}

func chunked(size int) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", size, strings.Repeat("a", size))
}

// expect reads a whole reply, and reports whether the server will close the connection.
func expect(t *testing.T, conn net.Conn, status int) (closes bool) {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	_, err = io.ReadAll(response.Body)
	if must(t, errors.Join(err, response.Body.Close())); response.StatusCode != status {
		t.Errorf("got %s, want %d", response.Status, status)
	}
	return response.Close
}

func TestStalledSendersGiveWay(t *testing.T) {
	send := start(t, keeper(func(int64) {}))
	var stalled []net.Conn
	for range 3 {
		stalled = append(stalled, send(posting(MaxBodyBytes, MaxBodyBytes-1))) // No socket's buffer takes that, so it has its share.
	}
	expect(t, send(chunked(2*freeBytes)), http.StatusOK)
	refused := 0
	for _, conn := range stalled {
		_, _ = io.WriteString(conn, "a") // It may have been dropped.
		if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, "429") {
			refused++
		}
	}
	if refused == 0 {
		t.Error("no stalled sender was told to try again")
	}
}

func TestTooLargeABodyIsRefusedHoweverItIsSent(t *testing.T) {
	send := start(t, keeper(func(int64) {}))
	expect(t, send(posting(MaxBodyBytes+1, 0)), http.StatusRequestEntityTooLarge)
	expect(t, send(posting(3*MaxBodyBytes, 3*MaxBodyBytes)), http.StatusRequestEntityTooLarge)
	expect(t, send(chunked(3*MaxBodyBytes)), http.StatusRequestEntityTooLarge)
	expect(t, send(chunked(MaxBodyBytes)), http.StatusOK)
}

func TestIdleConnectionsLeaveRoomForNewOnes(t *testing.T) {
	send := start(t, keeper(func(int64) {}))
	for i := range maxKeptAlive + 1 {
		if closes := expect(t, send(posting(0, 0)), http.StatusOK); closes != (i == maxKeptAlive) {
			t.Fatalf("is connection %d closed? got %v", i, closes)
		}
	}
}
