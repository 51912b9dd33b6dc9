%pre
getent group ibwatch >/dev/null || groupadd --system ibwatch
getent passwd ibwatch >/dev/null ||
    useradd --system --gid ibwatch --no-create-home --home-dir /var/lib/ibwatch \
        --shell /sbin/nologin --comment "ibwatch daemon" ibwatch
