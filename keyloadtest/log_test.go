package keyloadtest_test

import (
	"log"
	"os"
	"testing"
)

// The default slog logger writes through the standard one. Both are seen here after the init
// functions of all that keyloadtest links, and before the testing package replaces os.Stderr.
var logIsUntouched = log.Writer() == os.Stderr && log.Flags() == log.LstdFlags && log.Prefix() == ""

func TestImportingItLeavesTheProgramsLoggersAlone(t *testing.T) {
	if !logIsUntouched {
		t.Fatalf("the standard logger writes to a %T, with the flags %d", log.Writer(), log.Flags())
	}
}
