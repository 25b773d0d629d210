//go:build seaweedfs

package archive_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keyload/keyload/archive/internal/bucket"
)

// TestSeaweedFS needs weed on the PATH. Unlike the store in memory, it checks signatures.
func TestSeaweedFS(t *testing.T) {
	const access, secret = "keyload", "a-secret-for-tests"
	t.Setenv("AWS_ACCESS_KEY_ID", access)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	t.Setenv("AWS_SESSION_TOKEN", "")
	dir := t.TempDir()
	identities := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`, access, secret)
	check(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	weed := exec.CommandContext(t.Context(), "weed", "server", "-dir="+dir, "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock")
	var endpoint string
	var reserved []net.Listener
	for _, port := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		weed.Args = append(weed.Args, fmt.Sprintf("-%s=%d", port, listener.Addr().(*net.TCPAddr).Port))
		endpoint, reserved = listener.Addr().String(), append(reserved, listener)
	}
	for _, listener := range reserved {
		check(t, listener.Close())
	}
	weed.Dir, weed.Stderr = dir, t.Output()
	weed.Env = append(os.Environ(), "WEED_MASTER_VOLUME_GROWTH_COPY_1=1") // It would wait 15 s to make a second volume.
	check(t, weed.Start())
	t.Cleanup(func() { _ = weed.Wait() })

	admin := must(minio.New(endpoint, &minio.Options{Creds: credentials.NewStaticV4(access, secret, ""), MaxRetries: 1}))
	eventually(t, "SeaweedFS has made the bucket", func() bool { return admin.MakeBucket(t.Context(), "archive", minio.MakeBucketOptions{}) == nil })
	url := func(prefix string) string { return "s3://archive/" + prefix + "?endpoint=http://" + endpoint }
	t.Run("objects", func(t *testing.T) { keepsObjects(t, url("objects"), beyondOnePage) })
	t.Run("cluster", func(t *testing.T) { acrossAFailover(t, url("a/cluster")) })
	t.Run("wrong secret", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		_, err := must(bucket.Open(url("objects"), false)).Get(t.Context(), "d/0000")
		mentions(t, "the error", err, "check the bucket, its region and the credentials")
	})
}
