# The service is never enabled or started here: which hosts subscribe is the operator's choice.
# $1 is the number of versions that are installed once the transaction is over.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%preun
if [ "$1" -eq 0 ]; then
    for unit in @UNITS@; do
        if [ -d /run/systemd/system ]; then
            systemctl stop "$unit" || true
        fi
        # The links that `systemctl enable` made would otherwise enable a later installation.
        rm -f /etc/systemd/system/*.wants/"$unit"
    done
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    # After an upgrade, a service that is running restarts with the new executable.
    if [ "$1" -ge 1 ]; then
        for unit in @UNITS@; do
            systemctl try-restart "$unit" || true
        done
    fi
fi
# The journal cannot be recreated, so only the operator deletes it.
if [ "$1" -eq 0 ] && [ -d /var/lib/%{name} ]; then
    echo "%{name}: the journal in /var/lib/%{name} is kept, and so is the user that owns it"
fi
