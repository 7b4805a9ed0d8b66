package console

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Annotations on a flag: its variable, and the same once the variable has set it.
const (
	variableKey = "variable"
	inEffectKey = "variable in effect"
)

// BindVariable lets ReadEnvironment set a flag, and names the variable in its help.
func BindVariable(flag *pflag.Flag, name string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[variableKey] = []string{name}
	flag.Usage += " [$" + name + "]"
}

// ReadEnvironment sets each bound flag that the command line left out. An empty variable counts as unset.
func ReadEnvironment(cmd *cobra.Command) error {
	var failures []error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		for _, name := range flag.Annotations[variableKey] {
			value := clean(flag, os.Getenv(name))
			if flag.Changed || value == "" {
				continue
			}
			if cmd.Flags().Set(flag.Name, value) != nil { // pflag's error quotes the value, which may be a secret in the wrong variable.
				failures = append(failures, fmt.Errorf("%s must be %s; correct it, or unset it", name, expected(flag)))
				continue
			}
			flag.Annotations[inEffectKey] = []string{name}
		}
	})
	return errors.Join(failures...)
}

// clean undoes what files of variables do to a value. Spaces round a prompt are the user's own.
func clean(flag *pflag.Flag, value string) string {
	if placeholder, _ := pflag.UnquoteUsage(flag); placeholder == "TEXT" {
		return strings.TrimSuffix(value, "\r")
	}
	value = strings.TrimSpace(value)
	switch kind := flag.Value.Type(); {
	case kind == "bool":
		switch value = strings.ToLower(value); value {
		case "yes", "on":
			return "true"
		case "no", "off":
			return "false"
		}
	case strings.HasSuffix(kind, "Slice"):
		return strings.Join(strings.Fields(strings.ReplaceAll(value, ",", " ")), ",")
	}
	return value
}

func expected(flag *pflag.Flag) string {
	if choice, ok := flag.Value.(*Choice); ok {
		return choice.list()
	}
	switch flag.Value.Type() {
	case "bool":
		return "true or false"
	case "duration":
		return "a time such as 30s or 1h"
	case "int", "int64":
		return "a whole number"
	case "uint", "uint64":
		return "a whole number that is not negative"
	case "float64":
		return "a number"
	case "intSlice":
		return "a list of whole numbers, such as 1,2"
	}
	return "a value that --" + flag.Name + " takes"
}

// IsTyped reports whether a flag is on the command line, and not set by its variable.
func IsTyped(flag *pflag.Flag) bool { return flag.Changed && flag.Annotations[inEffectKey] == nil }

func variablesInEffect(cmd *cobra.Command) (names []string) {
	cmd.Flags().Visit(func(flag *pflag.Flag) { names = append(names, flag.Annotations[inEffectKey]...) })
	return names
}
