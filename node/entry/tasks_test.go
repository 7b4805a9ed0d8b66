package entry

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
)

func loopbackHost(t *testing.T) host.Host {
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func TestCloseWaitsForAHandlersHelpersAndRefusesLaterChannels(t *testing.T) {
	server, client := loopbackHost(t), loopbackHost(t)
	if err := client.Connect(t.Context(), peer.AddrInfo{ID: server.ID(), Addrs: server.Addrs()}); err != nil {
		t.Fatal(err)
	}
	rate := wire.Rate{PerSecond: 100, Burst: 100}
	line := wire.Line{Protocol: "/test/1", MaxPacket: 1024, MaxQueue: 1024, Opens: rate, Packets: rate}
	tasks, serving := newTasks(), make(chan struct{}, 2)
	var helped atomic.Bool
	line.Serve(server, nil, tasks.handler(func(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error {
		helpers.Go(func() {
			_, _ = channel.Receive() // It returns when the channel closes.
			time.Sleep(50 * time.Millisecond)
			helped.Store(true)
		})
		serving <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}))
	open := func() *wire.Channel {
		channel, err := line.Open(t.Context(), client, server.ID())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { channel.Close(nil) })
		return channel
	}
	before := open()
	<-serving
	if tasks.close(); !helped.Load() {
		t.Error("close returned before the helper")
	}
	for _, channel := range []*wire.Channel{before, open()} {
		if _, err := channel.Receive(); wire.CodeOf(err) != wire.Unavailable {
			t.Errorf("the client got %v", err)
		}
	}
	if len(serving) > 0 {
		t.Error("a channel was served after close")
	}
}
