package conn

import "testing"

func TestAStepLastsAsLongAsItsSeries(t *testing.T) {
	for id, want := range map[string]string{
		"purge-7":                        "d1ce888a152201892837cb2d8d87447d-2",
		"until-20270102T153000Z-purge-7": "until-20270102T153000Z-aee5ec2fba76af1fa355f20c9daefbe5-2",
	} {
		if got := StepID(id, 2); got != want {
			t.Errorf("%s: got %s", id, got)
		}
	}
}
