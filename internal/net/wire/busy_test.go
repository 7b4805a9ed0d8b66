package wire

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/host"
)

func TestLibp2psLimitOnStreamsIsBusyAndNotAFailure(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		testLine().Serve(server, nil, func(*Channel) { <-t.Context().Done() })
		for range 10_000 {
			channel, err := testLine().Open(t.Context(), client, server.ID())
			if err != nil {
				wantRefusal(t, err, Busy, "too many streams")
				return
			}
			defer channel.Close(nil)
		}
		t.Error("libp2p had no limit")
	})
}
