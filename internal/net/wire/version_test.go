package wire

import (
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/protocol"
)

func callOf(name string, version int) Call[note, note] {
	call := testCall()
	call.Protocol = protocol.ID(fmt.Sprintf("/gimbal/%s/%d", name, version))
	return call
}

func TestACallerOfAnotherVersionIsToldWhoMustUpgrade(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		RefuseOtherVersions(server)
		callOf("ledger/pay", Version).Serve(server, nil, echo)
		for version, remedy := range map[int]string{Version - 1: "upgrade peernode on this machine", Version + 1: "ask its operator to upgrade"} {
			call, line := callOf("ledger/pay", version), testLine()
			_, err := call.Do(t.Context(), client, server.ID(), note{})
			wantRefusal(t, err, Incompatible, remedy)
			line.Protocol = call.Protocol
			_, err = line.Open(t.Context(), client, server.ID())
			wantRefusal(t, err, Incompatible, remedy)
		}
		_, err := callOf("ledger/pay", Version).Do(t.Context(), client, server.ID(), note{})
		must(t, err)
	})
}

func TestAPeerThatOnlyListsAnotherVersionIsRecognised(t *testing.T) {
	overEachTransport(t, func(t *testing.T, client, server host.Host) {
		ours := callOf("hello", Version)
		if _, err := ours.Do(t.Context(), client, server.ID(), note{}); !IsUnsupported(err) {
			t.Errorf("a peer that is still starting gave %v", err)
		}
		callOf("hello", 1).Serve(server, nil, echo)
		_, err := callOf("hello", 1).Do(t.Context(), client, server.ID(), note{}) // Now the client has it listed.
		must(t, err)
		_, err = ours.Do(t.Context(), client, server.ID(), note{})
		wantRefusal(t, err, Incompatible, "speaks version 1 of Gimbal's protocol")
		wantRefusal(t, err, Incompatible, "ask its operator to upgrade")
	})
}

func FuzzOtherVersion(f *testing.F) {
	for _, id := range []string{"/gimbal/hello/1", string(ID("link")), string(ID("link") + moveSuffix), "/gimbal/bafy/kad/1.0.0", "/gimbal/a/99999999999999999999"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		if version, other := otherVersion(protocol.ID(id)); other && (version < 1 || version == Version || !strings.HasSuffix(id, fmt.Sprintf("/%d", version))) {
			t.Errorf("%q is taken for version %d", id, version)
		}
	})
}
