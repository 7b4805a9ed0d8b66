// Package cli is peernode's commands: flags and printing.
package cli

import (
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/node"
)

// NewCommand returns the peernode command.
func NewCommand() *cobra.Command { return NewCommandWithHooks(&node.Hooks{}) }

// NewCommandWithHooks is NewCommand for a simulation. The serve command reads hooks as it starts its peers.
func NewCommandWithHooks(hooks *node.Hooks) *cobra.Command {
	root := &cobra.Command{
		Use:   "peernode",
		Short: "Serve a language model from a ring of peers that cannot take it home",
		Long:  "Serve a language model from a ring of peers that cannot take it home.\nStart with `peernode demo`.",
	}
	root.AddCommand(newDemoCommand(), newPlanCommand(), newPublishCommand(), newInviteCommand(), newMembersCommand(), newCreditCommand(), newRevokeCommand(), newRecoverCommand(), newUpdateCommand(), newTrainCommand(),
		newServeCommand(hooks), newAgreeCommand(), newApproveCommand(), newLeaveCommand(), newStatusCommand(), newChatCommand(), newAPICommand(), newTuneCommand(), newEvalCommand(), newExportCommand(), newModelsCommand(), newLedgerCommand())
	root.AddCommand(newDoctorCommand(), newVersionCommand())
	addSettings(root)
	addCompletions(root)
	return root
}
