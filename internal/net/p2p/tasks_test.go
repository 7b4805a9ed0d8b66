package p2p

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

func TestCloseWaitsForHandlersAndForWhatTheyStart(t *testing.T) {
	server := start(t, t.TempDir())
	var finished atomic.Bool
	server.SetStreamHandler(callProtocol, func(s network.Stream) {
		echo(s)
		<-server.Context().Done()
		time.Sleep(100 * time.Millisecond)
		server.Go(func() {
			time.Sleep(100 * time.Millisecond)
			finished.Store(true)
		})
	})
	open(t, caller(t, server), server.ID(), callProtocol)
	must(t, server.Close())
	if !finished.Load() {
		t.Error("Close returned before the handler's work had ended")
	}
}
