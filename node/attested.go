package node

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/roster"
)

const memoryMount = "/dev/shm"

// confine gives a peer that is invited to an attested stage a new folder in memory. It reads nothing from Config.Dir:
// the VM's host controls that, and could plant a key of its own there for the VM to vouch for.
func (n *Node) confine() (err error) {
	c := &n.config
	if !isAttested(c.Invite) {
		return nil
	}
	if c.Draft != "" || c.GPULayers != 0 || strings.EqualFold(strings.TrimSpace(c.Device), deviceGPU) {
		return errors.New("a report covers neither a GPU nor a draft model; leave out --device gpu, --gpu-layers and --draft for an attested stage")
	}
	if n.vm = c.Hooks.Machine; n.vm == nil {
		var refreshing sync.WaitGroup
		n.opened.PushFunc(refreshing.Wait)
		n.vm, err = attest.Local(&refreshing)
	}
	if err == nil {
		c.Dir, err = attest.MemoryFolder(memoryMount)
	}
	if err != nil {
		return fmt.Errorf("this invite is for an attested stage, but %w", err)
	}
	n.dir, c.Device = folder.Dir(c.Dir), deviceCPU
	n.opened.Push(func() error { return os.RemoveAll(c.Dir) })
	c.Log.Info("the stage is attested, so its folder is in memory and --dir is not used", "dir", c.Dir)
	return nil
}

func isAttested(invite string) bool {
	ticket, err := custody.ParseTicket(invite) // Joining reports a bad one.
	return err == nil && ticket.Invite.Role == custody.AttestedHolder
}

// answerChallenges vouches only for a key that this process drew, and fails at once if no peer would believe it.
func (n *Node) answerChallenges() error {
	if !n.self.Attested {
		return nil
	}
	if n.vm == nil {
		return fmt.Errorf("%s was an attested peer's, and is good for one run only; delete it, and start with --join and the same invite", n.dir)
	}
	verifier := attest.Verifier{Manifest: n.self.Manifest, Roots: n.config.Hooks.Roots}
	if err := verifier.Try(n.vm, n.self.ID); err != nil {
		return fmt.Errorf("this VM cannot hold stage %d: %w", n.self.Stage, err)
	}
	roster.ServeChallenges(n.host, n.self.Manifest, n.vm, func(id peer.ID) bool {
		_, known := n.members.Member(id)
		return known
	}, n.config.Log)
	return nil
}
