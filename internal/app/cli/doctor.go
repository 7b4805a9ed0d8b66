package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and a folder, and say what to do about each problem",
		Long:  "It works whether or not the folder has joined or its peer is running, and contacts only that folder's peers.\nIt fails if it finds a problem; a warning does not count.",
		Args:  cobra.NoArgs,
	}
	var dir string
	dirFlag(cmd, &dir, peerDir())
	show := jsonFlag(cmd, writeFindings)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := doctor.Report{Healthy: true}
		for _, dir := range peerDirs(dir) { // Each one's findings begin with its folder's.
			one := doctor.Judge(doctor.Gather(cmd.Context(), dir))
			report.Healthy, report.Findings = report.Healthy && one.Healthy, append(report.Findings, one.Findings...)
		}
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		if err := show(report); err != nil || report.Healthy {
			return err
		}
		var checks []string
		for _, finding := range report.Findings {
			if finding.Level == doctor.Problem && !slices.Contains(checks, finding.Check) {
				checks = append(checks, finding.Check)
			}
		}
		return fmt.Errorf("these checks found a problem: %s", strings.Join(checks, ", "))
	}
	return cmd
}

func writeFindings(out io.Writer, report doctor.Report) error {
	w := console.NewTable(out)
	for _, finding := range report.Findings {
		level := string(finding.Level)
		if finding.Level == doctor.Problem {
			level = strings.ToUpper(level)
		}
		console.Printf(w, "%s\t%s\t%s\n", level, finding.Check, finding.Detail)
		if finding.Advice != "" {
			console.Printf(w, "\t\t-> %s\n", finding.Advice)
		}
	}
	return w.Flush()
}
