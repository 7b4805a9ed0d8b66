package wire

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Version is that of all Gimbal's protocols together. Peers of different versions do not work with each other,
// so raise it in any release that changes a message, even by an option that an older peer would ignore.
// The form of an ID and of a refusal must never change, since they are how such peers are told to upgrade.
const Version = 2

// ID returns the ID of one of Gimbal's protocols, in this version.
func ID(name string) protocol.ID { return protocol.ID(fmt.Sprintf("/gimbal/%s/%d", name, Version)) }

var versionedID = regexp.MustCompile(`^/gimbal/[a-z/]{1,64}/([1-9][0-9]{0,3})$`)

// otherVersion returns the version in an ID, if it is Gimbal's and the version is not ours.
func otherVersion(id protocol.ID) (version int, other bool) {
	match := versionedID.FindStringSubmatch(string(id))
	if match == nil {
		return 0, false
	}
	version, _ = strconv.Atoi(match[1]) // It is a few digits.
	return version, version != Version
}

// incompatible is worded for the caller, whichever end makes it.
func incompatible(caller, called int) *Refusal {
	remedy := "upgrade peernode on this machine"
	if caller > called {
		remedy = "ask its operator to upgrade peernode"
	}
	return Refuse(Incompatible, "that peer speaks version %d of Gimbal's protocol, and this program speaks version %d; %s", called, caller, remedy)
}

// RefuseOtherVersions has h answer every protocol of another version with a refusal that says who must upgrade.
func RefuseOtherVersions(h host.Host) {
	isOther := func(id protocol.ID) bool { _, other := otherVersion(id); return other }
	h.SetStreamHandlerMatch(ID("version"), isOther, func(stream network.Stream) {
		theirs, _ := otherVersion(stream.Protocol())
		_ = stream.SetDeadline(time.Now().Add(openTimeout))
		_ = refusalPacket(incompatible(theirs, Version)).write(stream)
		_ = stream.Close()
	})
}

// explainUnsupported gives the same refusal for a peer of version 1, which sends none but lists its protocols on connecting.
func explainUnsupported(h host.Host, to peer.ID, err error) error {
	if !IsUnsupported(err) {
		return err
	}
	ids, _ := h.Peerstore().GetProtocols(to) // Without them, the first error stands.
	for _, id := range ids {
		if theirs, other := otherVersion(id); other {
			return incompatible(Version, theirs)
		}
	}
	return err
}
