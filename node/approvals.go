package node

import (
	"context"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/node/control"
)

// Approvals says who may hold each stage.
func (n *Node) Approvals() *approvals.Service { return n.approvals }

func (n *Node) openApprovals() (err error) {
	n.approvals, err = approvals.Open(approvals.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Log: n.config.Log, Absence: n.config.Hooks.Absence, Forge: n.config.Hooks.Forge,
	})
	if err == nil {
		n.approvals.Watch(n.nudgeDownloads)
	}
	return err
}

// awaitApproval keeps a joiner from asking for anything that its stage would refuse it.
func (n *Node) awaitApproval(ctx context.Context, h *held) bool {
	for !n.approvals.IsSettled() {
		n.setDoing(h, true, "waiting for the approval of stage %d's holders", n.self.Stage)
		n.setPhase(control.Unapproved)
		if !backoff.Sleep(ctx, time.Second, h.news) {
			return false
		}
	}
	return true
}
