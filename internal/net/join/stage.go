package join

import (
	"context"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

func offered(m *manifest.Manifest, invite custody.Invite) []int {
	if invite.Role == custody.OpenHolder {
		return m.OpenStages()
	}
	if (invite.Role == custody.Holder || invite.Role == custody.AttestedHolder) && m.HasStage(invite.Stage) {
		return []int{invite.Stage}
	}
	return nil
}

// chooseStage checks that the stage fits before the invite is used up.
func chooseStage(ctx context.Context, dir folder.Dir, directory Directory, m *manifest.Manifest, invite custody.Invite, request Request) (int, error) {
	stages := offered(m, invite)
	switch held, holds := heldStage(dir, m); {
	case holds && !slices.Contains(stages, held):
		return 0, errOtherStage(dir, m, held)
	case holds:
		stages = []int{held}
	case invite.Role == custody.Client:
		return custody.NoStage, nil
	}
	var fitting []int
	tooBig := errors.New("the invite names no stage of this model; upgrade peernode, or ask the publisher for a new one")
	for _, stage := range stages {
		if tooBig = request.Fits(m, stage); tooBig == nil {
			fitting = append(fitting, stage)
		}
	}
	if len(fitting) == 0 {
		return 0, tooBig
	}
	if len(stages) == 1 {
		return stages[0], nil
	}
	return directory.Weakest(ctx, fitting, request.Threads)
}
